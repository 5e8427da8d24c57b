// The particle gun, and the writing of events.
#pragma once

#include <G4VUserActionInitialization.hh>
#include <fstream>
#include <mutex>
#include <string>

#include "Options.hh"

// A text file that all threads write to. It gets its name only once it is complete.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  ~OutputFile();
  void WriteLine(const std::string& line);
  void Finish();

 private:
  const std::string fPath;
  const std::string fPartialPath;
  std::ofstream fStream;
  std::mutex fMutex;
};

class Actions : public G4VUserActionInitialization {
 public:
  Actions(const Options& options, OutputFile& output) : fOptions(options), fOutput(output) {}
  void Build() const override;

 private:
  const Options& fOptions;
  OutputFile& fOutput;
};
