#include "ShowerGenerator.hh"

#include <G4PhysicalConstants.hh>
#include <G4SystemOfUnits.hh>
#include <Randomize.hh>
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace {

// The file accepts momenta up to 1% beyond its training. Half of that leaves room for rounding.
constexpr double kMomentumTolerance = 0.005;

// Null if the file has no such entry.
nlohmann::json MetadataEntry(const Ort::Session& session, const char* key) {
  Ort::AllocatorWithDefaultOptions allocator;
  const auto text = session.GetModelMetadata().LookupCustomMetadataMapAllocated(key, allocator);
  return text ? nlohmann::json::parse(text.get()) : nlohmann::json();
}

void FillUniform(float* numbers, int64_t count) {
  const float belowOne = std::nextafter(1.f, 0.f);  // a double just under 1 would round up to it
  auto* engine = G4Random::getTheEngine();
  std::generate_n(numbers, count, [&] { return std::min<float>(engine->flat(), belowOne); });
}

void FillNormal(float* numbers, int64_t count) {
  std::generate_n(numbers, count, [] { return G4RandGauss::shoot(); });
}

}  // namespace

ShowerGenerator::ShowerGenerator(const std::string& path) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);  // Geant4 has the threads
  try {
    fSession = Ort::Session(fEnvironment, path.c_str(), options);
    ReadMetadata();
    ReadInputs();
  } catch (const std::exception& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

void ShowerGenerator::ReadMetadata() {
  const auto grid = MetadataEntry(fSession, "grid");
  if (!grid.contains("layers")) {
    throw std::runtime_error("expected an exported generator on a cylinder of voxels");
  }
  for (const auto& layer : grid.at("layers")) {
    fLayers.push_back({layer.at("r_edges").get<std::vector<double>>(), layer.at("sectors")});
  }

  const auto species = MetadataEntry(fSession, "species");
  if (species.empty()) {
    throw std::runtime_error("the model does not say which particles it was trained on");
  }
  for (const auto& [pdgCode, limits] : species.items()) {
    const double least = limits.at("momentum").at(0);
    const double greatest = limits.at("momentum").at(1);
    fSpecies[std::stoi(pdgCode)] = {least * GeV * (1 - kMomentumTolerance),
                                    greatest * GeV * (1 + kMomentumTolerance)};
  }
}

void ShowerGenerator::ReadInputs() {
  Ort::AllocatorWithDefaultOptions allocator;
  for (size_t index = 0; index < fSession.GetInputCount(); ++index) {
    const std::string name = fSession.GetInputNameAllocated(index, allocator).get();
    if (name != "momentum" && name != "pdg" && name != "uniform" && name != "normal") {
      throw std::runtime_error("the hook cannot supply the input " + name);
    }
    const auto type = fSession.GetInputTypeInfo(index);
    fInputs.push_back({name, type.GetTensorTypeAndShapeInfo().GetShape().at(0)});
  }
}

bool ShowerGenerator::Covers(int pdgCode, double momentum) const {
  const auto found = fSpecies.find(pdgCode);
  if (found == fSpecies.end()) return false;
  return momentum >= found->second.least && momentum <= found->second.greatest;
}

std::vector<Voxel> ShowerGenerator::Generate(int pdgCode, double momentum) const {
  Ort::AllocatorWithDefaultOptions allocator;
  std::vector<const char*> names;
  std::vector<Ort::Value> values;
  for (const Input& input : fInputs) {
    names.push_back(input.name.c_str());
    if (input.name == "pdg") {
      values.push_back(Ort::Value::CreateTensor<int64_t>(allocator, &input.length, 1));
      *values.back().GetTensorMutableData<int64_t>() = pdgCode;
      continue;
    }
    values.push_back(Ort::Value::CreateTensor<float>(allocator, &input.length, 1));
    float* numbers = values.back().GetTensorMutableData<float>();
    if (input.name == "momentum") *numbers = momentum / GeV;
    if (input.name == "uniform") FillUniform(numbers, input.length);
    if (input.name == "normal") FillNormal(numbers, input.length);
  }
  const char* outputs[] = {"cell", "pos", "energy"};
  return ToVoxels(
      fSession.Run(Ort::RunOptions{}, names.data(), values.data(), values.size(), outputs, 3));
}

std::vector<Voxel> ShowerGenerator::ToVoxels(const std::vector<Ort::Value>& outputs) const {
  const int64_t* cell = outputs[0].GetTensorData<int64_t>();
  const float* pos = outputs[1].GetTensorData<float>();
  const float* energy = outputs[2].GetTensorData<float>();
  std::vector<Voxel> voxels(outputs[2].GetTensorTypeAndShapeInfo().GetElementCount());
  for (size_t row = 0; row < voxels.size(); ++row) {
    const int64_t ring = cell[3 * row];
    const int64_t sector = cell[3 * row + 1];
    Voxel& voxel = voxels[row];
    // The third index of `cell` skips layers that have no voxels, but that of `pos` counts them.
    voxel.layer = static_cast<int>(pos[3 * row + 2]);
    const Layer& layer = fLayers.at(voxel.layer);
    voxel.innerRadius = layer.ringEdges.at(ring) * mm;
    voxel.outerRadius = layer.ringEdges.at(ring + 1) * mm;
    voxel.deltaPhi = twopi / layer.sectors;
    voxel.startPhi = sector * voxel.deltaPhi - pi;
    voxel.energy = energy[row] * GeV;
  }
  return voxels;
}
