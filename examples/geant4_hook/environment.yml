channels:
  - conda-forge
  - nodefaults
dependencies:
  - geant4=11.4.2=noqt*
  - onnxruntime-cpp=*=*cpu
  - nlohmann_json
  - cxx-compiler
  - cmake
  - make
  # Geant4's CMake files look for the headers of these.
  - expat
  - freetype
  - zlib
