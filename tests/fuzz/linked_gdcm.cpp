// In place of src/scans/dicom/gdcm.cpp: a fuzzer has no libcuboid for the module to lie beside.
#include "scans/dicom/gdcm.hpp"

const cuboid::dicom::Gdcm& cuboid::dicom::load_gdcm() { return *cuboid_gdcm(); }
