#include "Actions.hh"

#include <G4Event.hh>
#include <G4ParticleTable.hh>
#include <G4SDManager.hh>
#include <G4SystemOfUnits.hh>
#include <G4UserEventAction.hh>
#include <G4VUserPrimaryGeneratorAction.hh>
#include <Randomize.hh>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "Calorimeter.hh"

namespace {

class Gun : public G4VUserPrimaryGeneratorAction {
 public:
  explicit Gun(const Options& options) : fOptions(options) {}

  void GeneratePrimaries(G4Event* event) override {
    const double span = fOptions.greatestMomentum / fOptions.leastMomentum;
    G4ThreeVector momentum;
    momentum.setRThetaPhi(fOptions.leastMomentum * std::pow(span, G4UniformRand()), fOptions.theta,
                          fOptions.phi);
    const G4ThreeVector entry(fOptions.entryX, fOptions.entryY, 0);
    const auto* species = G4ParticleTable::GetParticleTable()->FindParticle(fOptions.particle);
    auto* vertex = new G4PrimaryVertex(entry + fOptions.start * momentum.unit(), 0);
    vertex->SetPrimary(new G4PrimaryParticle(species, momentum.x(), momentum.y(), momentum.z()));
    event->AddPrimaryVertex(vertex);
  }

 private:
  const Options& fOptions;
};

class EventWriter : public G4UserEventAction {
 public:
  explicit EventWriter(OutputFile& output) : fOutput(output) {}

  void EndOfEventAction(const G4Event* event) override {
    auto* pads = G4SDManager::GetSDMpointer()->FindSensitiveDetector(Pads::kName);
    const EventRecord record = static_cast<Pads*>(pads)->TakeEvent();
    nlohmann::json::array_t x, y, layer, energy;
    for (const auto& hit : record.hits) {
      x.push_back(hit.x / mm);
      y.push_back(hit.y / mm);
      layer.push_back(hit.layer);
      energy.push_back(hit.energy / GeV);
    }
    nlohmann::json line;
    line["event"] = event->GetEventID();
    line["momentum"] = event->GetPrimaryVertex()->GetPrimary()->GetTotalMomentum() / GeV;
    line["generated"] = record.generatedShowers;
    line["leaked"] = record.leakedEnergy / GeV;
    line["x"] = std::move(x);
    line["y"] = std::move(y);
    line["layer"] = std::move(layer);
    line["energy"] = std::move(energy);
    fOutput.WriteLine(line.dump());
  }

 private:
  OutputFile& fOutput;
};

}  // namespace

void Actions::Build() const {
  SetUserAction(new Gun(fOptions));
  SetUserAction(new EventWriter(fOutput));
}

OutputFile::OutputFile(const std::string& path)
    : fPath(path), fPartialPath(path + ".partial"), fStream(fPartialPath) {
  if (!fStream) throw std::runtime_error(fPath + ": cannot be written");
}

OutputFile::~OutputFile() { std::remove(fPartialPath.c_str()); }

void OutputFile::WriteLine(const std::string& line) {
  const std::lock_guard lock(fMutex);
  fStream << line << '\n';
}

void OutputFile::Finish() {
  fStream.close();
  if (!fStream || std::rename(fPartialPath.c_str(), fPath.c_str()) != 0) {
    throw std::runtime_error(fPath + ": could not be written in full");
  }
}
