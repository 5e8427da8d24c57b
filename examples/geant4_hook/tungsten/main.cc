// Full or fast simulation of a silicon-tungsten calorimeter. `tungsten --help` lists the options.
#include <FTFP_BERT.hh>
#include <G4FastSimulationPhysics.hh>
#include <G4ParticleTable.hh>
#include <G4RunManagerFactory.hh>
#include <G4UImanager.hh>
#include <Randomize.hh>
#include <iostream>
#include <limits>
#include <memory>
#include <random>
#include <sstream>
#include <stdexcept>

#include "Actions.hh"
#include "Calorimeter.hh"
#include "Options.hh"
#include "ShowerGenerator.hh"

namespace {

int FreshSeed() {
  std::random_device device;
  return std::uniform_int_distribution(1, std::numeric_limits<int>::max())(device);
}

// By name or by PDG code.
template <typename Key>
G4String ParticleName(const Key& key) {
  const auto* particle = G4ParticleTable::GetParticleTable()->FindParticle(key);
  if (particle) return particle->GetParticleName();
  std::ostringstream message;
  message << "Geant4 has no particle " << key;
  throw std::runtime_error(message.str());
}

void Simulate(const Options& options) {
  const auto generator =
      options.model.empty() ? nullptr : std::make_unique<ShowerGenerator>(options.model);
  OutputFile output(options.out);

  // This manager seeds each event anew, so the number of threads does not change the result.
  const std::unique_ptr<G4RunManager> manager(
      G4RunManagerFactory::CreateRunManager(G4RunManagerType::MTOnly));
  manager->SetNumberOfThreads(options.threads);
  const int seed = options.seed ? options.seed : FreshSeed();
  G4Random::setTheSeed(seed);

  auto* physics = new FTFP_BERT(0);
  auto* fastSimulation = new G4FastSimulationPhysics;
  physics->RegisterPhysics(fastSimulation);
  manager->SetUserInitialization(physics);  // which defines the particles
  ParticleName(options.particle);           // refuses an unknown one before any thread starts
  if (generator) {
    for (const auto& [pdgCode, momenta] : generator->Species()) {
      fastSimulation->ActivateFastSimulation(ParticleName(pdgCode));
    }
  }
  manager->SetUserInitialization(new Calorimeter(generator.get(), options.maxTilt));
  manager->SetUserInitialization(new Actions(options, output));

  auto* commands = G4UImanager::GetUIpointer();
  commands->ApplyCommand("/process/em/verbose 0");
  commands->ApplyCommand("/process/had/verbose 0");
  manager->Initialize();
  commands->ApplyCommand("/physics_engine/neutron/energyLimit 10 MeV");  // as in the training files
  manager->BeamOn(options.events);
  output.Finish();
  std::cout << "wrote " << options.events << " events to " << options.out << ", with seed " << seed
            << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const Options options = ParseOptions(argc, argv);
    if (options.help) {
      std::cout << kUsage;
    } else {
      Simulate(options);
    }
  } catch (const std::exception& error) {
    std::cerr << "tungsten: " << error.what() << '\n';
    return 1;
  }
}
