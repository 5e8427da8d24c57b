cmake_minimum_required(VERSION 3.18)
project(geant4_hook LANGUAGES C CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# An active conda environment comes before the system's libraries.
list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX})
find_package(Geant4 11 REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
# ONNX Runtime's packages disagree on where the headers are, and not all have CMake files.
find_path(ONNXRUNTIME_HEADERS onnxruntime_cxx_api.h REQUIRED
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)

# The hook. This part goes into your own application.
add_library(hook STATIC hook/ShowerGenerator.cc hook/ShowerModel.cc)
target_compile_features(hook PUBLIC cxx_std_17)
target_include_directories(hook PUBLIC hook)
target_include_directories(hook SYSTEM PUBLIC ${ONNXRUNTIME_HEADERS})
target_link_libraries(hook
  PUBLIC ${Geant4_LIBRARIES} ${ONNXRUNTIME_LIBRARY} nlohmann_json::nlohmann_json)

# One detector, with or without the hook.
add_executable(tungsten
  tungsten/Actions.cc tungsten/Calorimeter.cc tungsten/Options.cc tungsten/main.cc)
target_link_libraries(tungsten PRIVATE hook)
