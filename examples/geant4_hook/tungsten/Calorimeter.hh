// The stack of `pyg-hep simulate tungsten`, read out in square pads. Its front face is at z = 0.
#pragma once

#include <G4VSensitiveDetector.hh>
#include <G4VUserDetectorConstruction.hh>
#include <vector>

#include "ShowerModel.hh"

// What one event left in the calorimeter. Energies are visible ones.
struct EventRecord {
  struct Hit {
    double x;  // the pad's centre
    double y;
    int layer;
    double energy;
  };
  std::vector<Hit> hits;
  int generatedShowers = 0;
  double leakedEnergy = 0;  // of generated showers
};

// Sums Geant4's steps in silicon and the hook's spots in the same pads.
class Pads : public G4VSensitiveDetector, public SpotReadOut {
 public:
  static constexpr const char* kName = "pads";

  Pads();
  void AddSpot(const G4ThreeVector& position, double energy) override;
  void EndShower(double leakedEnergy) override;
  // Hands over what has been summed, and starts afresh.
  EventRecord TakeEvent();

 private:
  G4bool ProcessHits(G4Step* step, G4TouchableHistory*) override;

  std::vector<int> fHitOfPad;
  std::vector<int> fLitPads;
  EventRecord fEvent;
};

class Calorimeter : public G4VUserDetectorConstruction {
 public:
  // With no generator, Geant4 simulates everything.
  Calorimeter(const ShowerGenerator* generator, double maxTilt)
      : fGenerator(generator), fMaxTilt(maxTilt) {}

  G4VPhysicalVolume* Construct() override;
  void ConstructSDandField() override;

 private:
  const ShowerGenerator* fGenerator;
  double fMaxTilt;
  G4Region* fEnvelope = nullptr;
};
