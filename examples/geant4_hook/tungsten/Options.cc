#include "Options.hh"

#include <G4SystemOfUnits.hh>
#include <limits>
#include <sstream>
#include <stdexcept>

const char* const kUsage = R"(Simulates single particles in a silicon-tungsten calorimeter.

usage: tungsten --out FILE [options]

  --out FILE             the pads' energies, with one line of JSON per event
  --model FILE           an exported generator; without one, Geant4 simulates everything
  --max-tilt DEGREES     the greatest theta at which the generator is used (35)
  --particle NAME        Geant4's name for it (e-)
  --momentum LOW HIGH    GeV, drawn evenly in the logarithm (1 100)
  --entry X Y            where its line meets the front face, in mm (0 0)
  --direction THETA PHI  degrees from the z axis, and around it (0 0)
  --start DISTANCE       where it starts on that line, in mm past the front face (-1)
  --events N             (100)
  --threads N            (1)
  --seed N               (a fresh one)
)";

namespace {

class Arguments {
 public:
  Arguments(int argc, char** argv) : fNext(argv + 1), fEnd(argv + argc) {}

  bool Empty() const { return fNext == fEnd; }
  std::string Option() { return fOption = *fNext++; }

  std::string Text() {
    if (Empty()) throw std::runtime_error(fOption + " lacks a value");
    return *fNext++;
  }

  template <typename T>
  T Number(T least, T greatest) {
    std::istringstream text(Text());
    T number;
    if (text >> number && text.eof() && number >= least && number <= greatest) return number;
    std::ostringstream message;
    message << fOption << ": expected a number from " << least << " to " << greatest << ", got "
            << text.str();
    throw std::runtime_error(message.str());
  }

 private:
  char** fNext;
  char** fEnd;
  std::string fOption;
};

}  // namespace

Options ParseOptions(int argc, char** argv) {
  constexpr int kMost = std::numeric_limits<int>::max();
  Options options;
  for (Arguments arguments(argc, argv); !arguments.Empty();) {
    const std::string option = arguments.Option();
    if (option == "--out") {
      options.out = arguments.Text();
    } else if (option == "--model") {
      options.model = arguments.Text();
    } else if (option == "--max-tilt") {
      options.maxTilt = arguments.Number(0., 89.) * deg;
    } else if (option == "--particle") {
      options.particle = arguments.Text();
    } else if (option == "--momentum") {
      const double least = arguments.Number(1e-3, 1e4);
      options.leastMomentum = least * GeV;
      options.greatestMomentum = arguments.Number(least, 1e4) * GeV;
    } else if (option == "--entry") {
      options.entryX = arguments.Number(-200., 200.) * mm;
      options.entryY = arguments.Number(-200., 200.) * mm;
    } else if (option == "--direction") {
      options.theta = arguments.Number(0., 90.) * deg;
      options.phi = arguments.Number(-360., 360.) * deg;
    } else if (option == "--start") {
      options.start = arguments.Number(-200., 200.) * mm;
    } else if (option == "--events") {
      options.events = arguments.Number(1, kMost);
    } else if (option == "--threads") {
      options.threads = arguments.Number(1, 1024);
    } else if (option == "--seed") {
      options.seed = arguments.Number(1, kMost);
    } else if (option == "--help") {
      options.help = true;
    } else {
      throw std::runtime_error("there is no option " + option + "; see --help");
    }
  }
  if (options.out.empty() && !options.help) throw std::runtime_error("give --out; see --help");
  return options;
}
