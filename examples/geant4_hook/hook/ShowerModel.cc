#include "ShowerModel.hh"

#include <G4Exception.hh>
#include <G4VSolid.hh>
#include <Randomize.hh>
#include <algorithm>
#include <cmath>
#include <utility>

#include "ShowerGenerator.hh"

namespace {

int PdgCode(const G4FastTrack& track) {
  return track.GetPrimaryTrack()->GetParticleDefinition()->GetPDGEncoding();
}

double Momentum(const G4FastTrack& track) { return track.GetPrimaryTrack()->GetMomentum().mag(); }

double Uniform(double low, double high) { return low + (high - low) * G4UniformRand(); }

// The share of each layer's energy that is in the voxels which touch the axis.
std::vector<double> CoreShares(const std::vector<Voxel>& voxels, int layers) {
  std::vector<double> totals(layers);
  for (const Voxel& voxel : voxels) totals[voxel.layer] += voxel.energy;
  std::vector<double> shares(layers);
  for (const Voxel& voxel : voxels) {
    if (voxel.innerRadius == 0) shares[voxel.layer] += voxel.energy / totals[voxel.layer];
  }
  return shares;
}

}  // namespace

ShowerModel::ShowerModel(G4Region* envelope, const ShowerGenerator& generator,
                         ShowerSettings settings, SpotReadOut& readOut)
    : G4VFastSimulationModel("pyg_hep", envelope),
      fGenerator(generator),
      fSettings(std::move(settings)),
      fReadOut(readOut) {
  const int edges = static_cast<int>(fSettings.layerEdges.size());
  if (fSettings.sheets.empty() || edges != generator.LayerCount() + 1) {
    G4Exception("ShowerModel", "Settings", FatalErrorInArgument,
                "expected sheets, and one more layer edge than the generator has layers");
  }
}

G4bool ShowerModel::IsApplicable(const G4ParticleDefinition& particle) {
  return fGenerator.Species().count(particle.GetPDGEncoding()) > 0;
}

// The generator has only seen showers that begin at the calorimeter's face. So Geant4 keeps a
// particle that is born inside, or that slows down into the generator's range there.
G4bool ShowerModel::ModelTrigger(const G4FastTrack& track) {
  return fGenerator.Covers(PdgCode(track), Momentum(track)) &&
         track.GetEnvelopeSolid()->Inside(track.GetPrimaryTrackLocalPosition()) == kSurface &&
         track.GetPrimaryTrackLocalDirection().theta() <= fSettings.maxTilt && ContainsCore(track);
}

// Looks at two points of the axis, which lie around the shower's maximum.
bool ShowerModel::ContainsCore(const G4FastTrack& track) const {
  const G4VSolid& envelope = *track.GetEnvelopeSolid();
  const G4ThreeVector entry = track.GetPrimaryTrackLocalPosition();
  const G4ThreeVector axis = fSettings.layerEdges.back() * track.GetPrimaryTrackLocalDirection();
  for (const double share : {0.25, 0.5}) {
    const G4ThreeVector point = entry + share * axis;
    if (envelope.Inside(point) != kInside || envelope.DistanceToOut(point) < fSettings.margin) {
      return false;
    }
  }
  return true;
}

void ShowerModel::DoIt(const G4FastTrack& track, G4FastStep& step) {
  const G4ThreeVector entry = track.GetPrimaryTrackLocalPosition();
  const G4ThreeVector direction = track.GetPrimaryTrackLocalDirection();
  const G4AffineTransform& toGlobal = *track.GetInverseAffineTransformation();
  const auto voxels = fGenerator.Generate(PdgCode(track), Momentum(track));
  const auto coreShares = CoreShares(voxels, fGenerator.LayerCount());
  const auto& edges = fSettings.layerEdges;

  double leaked = 0;
  for (const Voxel& voxel : voxels) {
    // Spots lie at random in their voxel. Its centre would beat against the read-out's cells.
    const double visible = voxel.energy * fSettings.samplingFraction;
    const int spots = static_cast<int>(std::ceil(visible / fSettings.spotEnergy));
    for (int spot = 0; spot < spots; ++spot) {
      const double radius = RandomRadius(voxel, coreShares[voxel.layer]);
      const double phi = Uniform(voxel.startPhi, voxel.startPhi + voxel.deltaPhi);
      const double depth = Uniform(edges[voxel.layer], edges[voxel.layer + 1]);
      G4ThreeVector offset(radius * std::cos(phi), radius * std::sin(phi), depth);
      if (const auto position = OnNextSheet(entry + offset.rotateUz(direction), track)) {
        fReadOut.AddSpot(toGlobal.TransformPoint(*position), visible / spots);
      } else {
        leaked += visible / spots;
      }
    }
  }
  fReadOut.EndShower(leaked);

  step.KillPrimaryTrack();
  step.ProposePrimaryTrackPathLength(0);
  // For a stepping action's sums. Geant4 shows this step to no sensitive detector.
  const double energy = track.GetPrimaryTrack()->GetKineticEnergy();
  step.ProposeTotalEnergyDeposited(std::max(energy - leaked / fSettings.samplingFraction, 0.));
}

// A shower thins out away from its axis, so spots are uniform in log r. The innermost ring hides a
// peak. There, the share of a layer's energy within r is r^k / (r^k + R^k), where k is corePower
// and R is such that the ring gets the share that was generated.
double ShowerModel::RandomRadius(const Voxel& voxel, double coreShare) const {
  const double u = G4UniformRand();
  if (voxel.innerRadius > 0) {
    return voxel.innerRadius * std::pow(voxel.outerRadius / voxel.innerRadius, u);
  }
  const double share = std::min(coreShare, 0.999);  // at 1, the peak would have no width
  return voxel.outerRadius * std::pow(u * (1 - share) / (1 - u * share), 1 / fSettings.corePower);
}

// Carries a local point along the particle's direction to the sheet that would have sampled it, so
// that no energy stays in an absorber. Gives nothing if the point starts or ends outside.
std::optional<G4ThreeVector> ShowerModel::OnNextSheet(G4ThreeVector point,
                                                      const G4FastTrack& track) const {
  const G4VSolid& envelope = *track.GetEnvelopeSolid();
  const auto& sheets = fSettings.sheets;
  const auto sheet = std::partition_point(sheets.begin(), sheets.end(),
                                          [&](const auto& each) { return each.back < point.z(); });
  if (sheet == sheets.end() || envelope.Inside(point) == kOutside) return std::nullopt;
  const G4ThreeVector direction = track.GetPrimaryTrackLocalDirection();
  const double middle = (sheet->front + sheet->back) / 2;
  point += direction * (middle - point.z()) / direction.z();
  if (envelope.Inside(point) == kOutside) return std::nullopt;
  return point;
}
