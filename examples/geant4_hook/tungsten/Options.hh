// The command line. Values are in Geant4's units.
#pragma once

#include <CLHEP/Units/SystemOfUnits.h>

#include <string>

#include "ShowerModel.hh"

struct Options {
  std::string out;
  std::string model;  // empty for full simulation
  double maxTilt = ShowerSettings().maxTilt;
  std::string particle = "e-";
  double leastMomentum = 1 * CLHEP::GeV;
  double greatestMomentum = 100 * CLHEP::GeV;
  double entryX = 0;
  double entryY = 0;
  double theta = 0;
  double phi = 0;
  double start = -1 * CLHEP::mm;
  int events = 100;
  int threads = 1;
  int seed = 0;  // 0 for a fresh one
  bool help = false;
};

extern const char* const kUsage;

// Throws std::runtime_error, which names the option at fault.
Options ParseOptions(int argc, char** argv);
