// A file from `pyg-hep export`, run with ONNX Runtime and Geant4's random numbers.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <map>
#include <string>
#include <vector>

// A voxel with energy, in the particle's frame and in Geant4's units.
struct Voxel {
  int layer;
  double innerRadius;
  double outerRadius;
  double startPhi;
  double deltaPhi;
  double energy;  // as in the training files
};

struct MomentumRange {
  double least;
  double greatest;
};

// All threads can share one generator.
class ShowerGenerator {
 public:
  // Throws std::runtime_error unless the file is a generator on a cylinder of voxels.
  explicit ShowerGenerator(const std::string& path);

  // The PDG codes that the model was trained on, and the momenta of each.
  const std::map<int, MomentumRange>& Species() const { return fSpecies; }
  bool Covers(int pdgCode, double momentum) const;
  int LayerCount() const { return static_cast<int>(fLayers.size()); }

  // Draws one shower with the calling thread's random engine.
  std::vector<Voxel> Generate(int pdgCode, double momentum) const;

 private:
  struct Layer {
    std::vector<double> ringEdges;
    int sectors;
  };
  struct Input {
    std::string name;
    int64_t length;
  };

  void ReadMetadata();
  void ReadInputs();
  std::vector<Voxel> ToVoxels(const std::vector<Ort::Value>& outputs) const;

  Ort::Env fEnvironment;
  mutable Ort::Session fSession{nullptr};  // Run is thread-safe, but not const
  std::vector<Input> fInputs;
  std::vector<Layer> fLayers;
  std::map<int, MomentumRange> fSpecies;
};
