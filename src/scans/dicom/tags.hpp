#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace cuboid::dicom {

struct Attribute {
  uint32_t number;
  std::string_view representation;
  std::string_view keyword;
};

// Those that cuboid reads or writes, from part 6 of the standard, in the order of their numbers.
inline constexpr auto kAttributes = std::to_array<Attribute>({
    {0x0002'0000, "UL", "FileMetaInformationGroupLength"},
    {0x0002'0001, "OB", "FileMetaInformationVersion"},
    {0x0002'0002, "UI", "MediaStorageSOPClassUID"},
    {0x0002'0003, "UI", "MediaStorageSOPInstanceUID"},
    {0x0002'0010, "UI", "TransferSyntaxUID"},
    {0x0002'0012, "UI", "ImplementationClassUID"},
    {0x0008'0005, "CS", "SpecificCharacterSet"},
    {0x0008'0008, "CS", "ImageType"},
    {0x0008'0016, "UI", "SOPClassUID"},
    {0x0008'0018, "UI", "SOPInstanceUID"},
    {0x0008'0020, "DA", "StudyDate"},
    {0x0008'0021, "DA", "SeriesDate"},
    {0x0008'0023, "DA", "ContentDate"},
    {0x0008'0030, "TM", "StudyTime"},
    {0x0008'0031, "TM", "SeriesTime"},
    {0x0008'0033, "TM", "ContentTime"},
    {0x0008'0050, "SH", "AccessionNumber"},
    {0x0008'0060, "CS", "Modality"},
    {0x0008'0070, "LO", "Manufacturer"},
    {0x0008'0090, "PN", "ReferringPhysicianName"},
    {0x0008'0100, "SH", "CodeValue"},
    {0x0008'0102, "SH", "CodingSchemeDesignator"},
    {0x0008'0104, "LO", "CodeMeaning"},
    {0x0008'103e, "LO", "SeriesDescription"},
    {0x0008'1090, "LO", "ManufacturerModelName"},
    {0x0008'1115, "SQ", "ReferencedSeriesSequence"},
    {0x0008'114a, "SQ", "ReferencedInstanceSequence"},
    {0x0008'1150, "UI", "ReferencedSOPClassUID"},
    {0x0008'1155, "UI", "ReferencedSOPInstanceUID"},
    {0x0008'1160, "IS", "ReferencedFrameNumber"},
    {0x0008'2112, "SQ", "SourceImageSequence"},
    {0x0008'9007, "CS", "FrameType"},
    {0x0008'9124, "SQ", "DerivationImageSequence"},
    {0x0008'9215, "SQ", "DerivationCodeSequence"},
    {0x0010'0010, "PN", "PatientName"},
    {0x0010'0020, "LO", "PatientID"},
    {0x0010'0021, "LO", "IssuerOfPatientID"},
    {0x0010'0030, "DA", "PatientBirthDate"},
    {0x0010'0040, "CS", "PatientSex"},
    {0x0018'0050, "DS", "SliceThickness"},
    {0x0018'0081, "DS", "EchoTime"},
    {0x0018'0086, "IS", "EchoNumbers"},
    {0x0018'0088, "DS", "SpacingBetweenSlices"},
    {0x0018'1000, "LO", "DeviceSerialNumber"},
    {0x0018'1020, "LO", "SoftwareVersions"},
    {0x0018'1060, "DS", "TriggerTime"},
    {0x0018'9082, "FD", "EffectiveEchoTime"},
    {0x0018'9087, "FD", "DiffusionBValue"},
    {0x0018'9114, "SQ", "MREchoSequence"},
    {0x0018'9117, "SQ", "MRDiffusionSequence"},
    {0x0018'9226, "SQ", "MRImageFrameTypeSequence"},
    {0x0020'000d, "UI", "StudyInstanceUID"},
    {0x0020'000e, "UI", "SeriesInstanceUID"},
    {0x0020'0010, "SH", "StudyID"},
    {0x0020'0011, "IS", "SeriesNumber"},
    {0x0020'0012, "IS", "AcquisitionNumber"},
    {0x0020'0013, "IS", "InstanceNumber"},
    {0x0020'0032, "DS", "ImagePositionPatient"},
    {0x0020'0037, "DS", "ImageOrientationPatient"},
    {0x0020'0052, "UI", "FrameOfReferenceUID"},
    {0x0020'0100, "IS", "TemporalPositionIdentifier"},
    {0x0020'1040, "LO", "PositionReferenceIndicator"},
    {0x0020'9056, "SH", "StackID"},
    {0x0020'9111, "SQ", "FrameContentSequence"},
    {0x0020'9113, "SQ", "PlanePositionSequence"},
    {0x0020'9116, "SQ", "PlaneOrientationSequence"},
    {0x0020'9128, "UL", "TemporalPositionIndex"},
    {0x0020'9157, "UL", "DimensionIndexValues"},
    {0x0020'9164, "UI", "DimensionOrganizationUID"},
    {0x0020'9165, "AT", "DimensionIndexPointer"},
    {0x0020'9167, "AT", "FunctionalGroupPointer"},
    {0x0020'9221, "SQ", "DimensionOrganizationSequence"},
    {0x0020'9222, "SQ", "DimensionIndexSequence"},
    {0x0028'0002, "US", "SamplesPerPixel"},
    {0x0028'0004, "CS", "PhotometricInterpretation"},
    {0x0028'0008, "IS", "NumberOfFrames"},
    {0x0028'0010, "US", "Rows"},
    {0x0028'0011, "US", "Columns"},
    {0x0028'0030, "DS", "PixelSpacing"},
    {0x0028'0100, "US", "BitsAllocated"},
    {0x0028'0101, "US", "BitsStored"},
    {0x0028'0102, "US", "HighBit"},
    {0x0028'0103, "US", "PixelRepresentation"},
    {0x0028'1052, "DS", "RescaleIntercept"},
    {0x0028'1053, "DS", "RescaleSlope"},
    {0x0028'135a, "CS", "SpatialLocationsPreserved"},
    {0x0028'2110, "CS", "LossyImageCompression"},
    {0x0028'3000, "SQ", "ModalityLUTSequence"},
    {0x0028'9110, "SQ", "PixelMeasuresSequence"},
    {0x0028'9145, "SQ", "PixelValueTransformationSequence"},
    {0x0040'a170, "SQ", "PurposeOfReferenceCodeSequence"},
    {0x0054'1001, "CS", "Units"},
    {0x0054'1300, "DS", "FrameReferenceTime"},
    {0x0062'0001, "CS", "SegmentationType"},
    {0x0062'0002, "SQ", "SegmentSequence"},
    {0x0062'0003, "SQ", "SegmentedPropertyCategoryCodeSequence"},
    {0x0062'0004, "US", "SegmentNumber"},
    {0x0062'0005, "LO", "SegmentLabel"},
    {0x0062'0008, "CS", "SegmentAlgorithmType"},
    {0x0062'0009, "LO", "SegmentAlgorithmName"},
    {0x0062'000a, "SQ", "SegmentIdentificationSequence"},
    {0x0062'000b, "US", "ReferencedSegmentNumber"},
    {0x0062'000f, "SQ", "SegmentedPropertyTypeCodeSequence"},
    {0x0062'0013, "CS", "SegmentsOverlap"},
    {0x0070'0080, "CS", "ContentLabel"},
    {0x0070'0081, "LO", "ContentDescription"},
    {0x0070'0084, "PN", "ContentCreatorName"},
    {0x5200'9229, "SQ", "SharedFunctionalGroupsSequence"},
    {0x5200'9230, "SQ", "PerFrameFunctionalGroupsSequence"},
    {0x7fe0'0010, "OB", "PixelData"},
});

// Written as its keyword. One that the table lacks does not compile.
// It does not derive from Attribute, since clang 14 crashes on such a consteval constructor.
struct Tag {
  consteval Tag(const char* name) {  // NOLINT(google-explicit-constructor)
    const Attribute& found =
        *std::ranges::find(kAttributes, std::string_view(name), &Attribute::keyword);
    number = found.number;
    representation = found.representation;
    keyword = found.keyword;
  }

  uint32_t number = 0;
  std::string_view representation;
  std::string_view keyword;
};

// Null if the table lacks it.
inline const Attribute* attribute_of(uint32_t number) {
  const auto* found = std::ranges::lower_bound(kAttributes, number, {}, &Attribute::number);
  return found != kAttributes.end() && found->number == number ? found : nullptr;
}

}  // namespace cuboid::dicom
