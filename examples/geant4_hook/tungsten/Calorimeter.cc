#include "Calorimeter.hh"

#include <G4AutoDelete.hh>
#include <G4Box.hh>
#include <G4LogicalVolume.hh>
#include <G4NistManager.hh>
#include <G4PVPlacement.hh>
#include <G4PVReplica.hh>
#include <G4ProductionCutsTable.hh>
#include <G4SDManager.hh>
#include <G4SystemOfUnits.hh>
#include <algorithm>
#include <utility>

#include "ShowerGenerator.hh"

namespace {

constexpr double kTungsten = 1.4 * mm;
constexpr double kSilicon = 0.3 * mm;
constexpr double kPitch = kTungsten + kSilicon;
constexpr int kLayers = 45;
constexpr int kSheetsPerLayer = 2;
constexpr int kSheets = kLayers * kSheetsPerLayer;
constexpr double kLayerDepth = kSheetsPerLayer * kPitch;
constexpr double kDepth = kLayers * kLayerDepth;
constexpr int kPadsPerSide = 40;
constexpr double kPad = 5 * mm;
constexpr double kSide = kPadsPerSide * kPad;
constexpr double kSamplingFraction = 0.033;  // what `simulate tungsten` divides by
constexpr int kNoHit = -1;

G4LogicalVolume* Box(const char* name, const char* material, double side, double depth) {
  auto* solid = new G4Box(name, side / 2, side / 2, depth / 2);
  return new G4LogicalVolume(solid, G4NistManager::Instance()->FindOrBuildMaterial(material), name);
}

G4VPhysicalVolume* Place(G4LogicalVolume* child, G4LogicalVolume* mother, double z) {
  return new G4PVPlacement(nullptr, {0, 0, z}, child, child->GetName(), mother, false, 0);
}

// A point on the surface belongs to the outermost bin.
int Bin(double distance, double width, int bins) {
  return std::clamp(static_cast<int>(distance / width), 0, bins - 1);
}

ShowerSettings SettingsFor(const ShowerGenerator& generator, double maxTilt) {
  ShowerSettings settings;
  settings.samplingFraction = kSamplingFraction;
  settings.maxTilt = maxTilt;
  for (int sheet = 1; sheet <= kSheets; ++sheet) {
    const double back = sheet * kPitch - kDepth / 2;
    settings.sheets.push_back({back - kSilicon, back});
  }
  // In `simulate tungsten`, the layers of any binning share the sheets evenly.
  for (int layer = 0; layer <= generator.LayerCount(); ++layer) {
    const int firstSheet = kSheets * layer / generator.LayerCount();
    settings.layerEdges.push_back(firstSheet * kPitch);
  }
  return settings;
}

}  // namespace

G4VPhysicalVolume* Calorimeter::Construct() {
  auto* world = Box("world", "G4_Galactic", 1 * m, 1 * m);
  auto* stack = Box("stack", "G4_W", kSide, kDepth);
  auto* layer = Box("layer", "G4_W", kSide, kLayerDepth);
  auto* sheet = Box("sheet", "G4_Si", kSide, kSilicon);
  Place(stack, world, kDepth / 2);
  new G4PVReplica("layer", layer, stack, kZAxis, kLayers, kLayerDepth);
  for (int number = 0; number < kSheetsPerLayer; ++number) {
    Place(sheet, layer, number * kPitch + kTungsten + kSilicon / 2 - kLayerDepth / 2);
  }

  fEnvelope = new G4Region("calorimeter");
  fEnvelope->AddRootLogicalVolume(stack);
  fEnvelope->SetProductionCuts(
      G4ProductionCutsTable::GetProductionCutsTable()->GetDefaultProductionCuts());
  return Place(world, nullptr, 0);
}

void Calorimeter::ConstructSDandField() {
  auto* pads = new Pads;
  G4SDManager::GetSDMpointer()->AddNewDetector(pads);
  SetSensitiveDetector("sheet", pads);
  if (fGenerator) {
    G4AutoDelete::Register(
        new ShowerModel(fEnvelope, *fGenerator, SettingsFor(*fGenerator, fMaxTilt), *pads));
  }
}

Pads::Pads()
    : G4VSensitiveDetector(kName), fHitOfPad(kLayers * kPadsPerSide * kPadsPerSide, kNoHit) {}

G4bool Pads::ProcessHits(G4Step* step, G4TouchableHistory*) {
  if (step->GetTotalEnergyDeposit() == 0) return false;
  const G4ThreeVector start = step->GetPreStepPoint()->GetPosition();
  const G4ThreeVector end = step->GetPostStepPoint()->GetPosition();
  // A charged particle loses energy all along its step, and a neutral one at the end.
  const bool charged = step->GetPreStepPoint()->GetCharge() != 0;
  AddSpot(charged ? (start + end) / 2 : end, step->GetTotalEnergyDeposit());
  return true;
}

void Pads::AddSpot(const G4ThreeVector& position, double energy) {
  const int column = Bin(position.x() + kSide / 2, kPad, kPadsPerSide);
  const int row = Bin(position.y() + kSide / 2, kPad, kPadsPerSide);
  const int layer = Bin(position.z(), kLayerDepth, kLayers);
  const int pad = (layer * kPadsPerSide + row) * kPadsPerSide + column;
  if (fHitOfPad[pad] == kNoHit) {
    fHitOfPad[pad] = static_cast<int>(fEvent.hits.size());
    fLitPads.push_back(pad);
    const double x = (column + 0.5) * kPad - kSide / 2;
    const double y = (row + 0.5) * kPad - kSide / 2;
    fEvent.hits.push_back({x, y, layer, 0});
  }
  fEvent.hits[fHitOfPad[pad]].energy += energy;
}

void Pads::EndShower(double leakedEnergy) {
  fEvent.generatedShowers += 1;
  fEvent.leakedEnergy += leakedEnergy;
}

EventRecord Pads::TakeEvent() {
  for (const int pad : fLitPads) fHitOfPad[pad] = kNoHit;
  fLitPads.clear();
  return std::exchange(fEvent, {});
}
