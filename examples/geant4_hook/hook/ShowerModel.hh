// Replaces a particle that enters a sampling calorimeter by the deposits of a generated shower.
#pragma once

#include <CLHEP/Units/SystemOfUnits.h>

#include <G4VFastSimulationModel.hh>
#include <optional>
#include <vector>

struct Voxel;
class ShowerGenerator;

// Where a shower's energy goes. Energies are visible ones, as the active material would give.
class SpotReadOut {
 public:
  virtual ~SpotReadOut() = default;
  // The position is global, and in the middle of an active sheet.
  virtual void AddSpot(const G4ThreeVector& position, double energy) = 0;
  // Called after each shower, with the energy of the spots that fell outside the envelope.
  virtual void EndShower(double leakedEnergy) = 0;
};

// The faces of a flat sheet of active material, along the envelope's z axis.
struct ActiveSheet {
  double front;
  double back;
};

struct ShowerSettings {
  // In rising order.
  std::vector<ActiveSheet> sheets;
  // The depths past the entry point at which the generator's layers begin, and the last one ends.
  std::vector<double> layerEdges;
  // The visible energy, divided by the energy in the training files.
  double samplingFraction = 1;
  // A voxel is split into spots of at most this visible energy. Smaller ones light more cells.
  double spotEnergy = 1 * CLHEP::MeV;
  // The shape of the peak in the innermost ring. A smaller power makes it sharper.
  double corePower = 1.5;
  // The greatest angle between a particle and the envelope's z axis.
  double maxTilt = 35 * CLHEP::deg;
  // How far the shower's core must be from the envelope's surface: about one Moliere radius.
  double margin = 10 * CLHEP::mm;
};

// Each thread needs its own model and read-out, so make them in ConstructSDandField.
class ShowerModel : public G4VFastSimulationModel {
 public:
  ShowerModel(G4Region* envelope, const ShowerGenerator& generator, ShowerSettings settings,
              SpotReadOut& readOut);

  G4bool IsApplicable(const G4ParticleDefinition& particle) override;
  G4bool ModelTrigger(const G4FastTrack& track) override;
  void DoIt(const G4FastTrack& track, G4FastStep& step) override;

 private:
  bool ContainsCore(const G4FastTrack& track) const;
  double RandomRadius(const Voxel& voxel, double coreShare) const;
  std::optional<G4ThreeVector> OnNextSheet(G4ThreeVector point, const G4FastTrack& track) const;

  const ShowerGenerator& fGenerator;
  const ShowerSettings fSettings;
  SpotReadOut& fReadOut;
};
