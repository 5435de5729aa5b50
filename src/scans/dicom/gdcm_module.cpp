#include "scans/dicom/gdcm.hpp"

#include <gdcmJPEG2000Codec.h>
#include <gdcmJPEGCodec.h>
#include <gdcmJPEGLSCodec.h>
#include <gdcmPixmapReader.h>
#include <gdcmSequenceOfFragments.h>
#include <gdcmSequenceOfItems.h>

#include <optional>
#include <span>
#include <sstream>

#include "base/error.hpp"

namespace cuboid::dicom {
namespace {

constexpr int kDeepestSequence = 2;  // a frame's group, and a macro in that

[[noreturn]] void fail_damaged() { fail("it is damaged or truncated; copy it again"); }

// GDCM fills what a truncated file lacks with zeros, and says nothing. This notices.
class WatchedBuffer : public std::streambuf {
 public:
  explicit WatchedBuffer(std::string_view bytes) {
    char* start = const_cast<char*>(bytes.data());
    setg(start, start, start + bytes.size());
  }

  bool fell_short() const { return fell_short_; }

 private:
  std::streamsize xsgetn(char* target, std::streamsize count) override {
    constexpr std::streamsize kTagBytes = 4;  // it finds the end by asking for one more tag
    const std::streamsize got = std::streambuf::xsgetn(target, count);
    fell_short_ |= got < count && count > kTagBytes;
    return got;
  }

  pos_type seekoff(off_type offset, std::ios::seekdir from, std::ios::openmode mode) override {
    if (from != std::ios::beg) offset += (from == std::ios::cur ? gptr() : egptr()) - eback();
    return seekpos(offset, mode);
  }

  pos_type seekpos(pos_type position, std::ios::openmode /*mode*/) override {
    if (position < 0 || position > egptr() - eback()) return -1;
    setg(eback(), eback() + position, egptr());
    return position;
  }

  bool fell_short_ = false;
};

void check_whole(const gdcm::File& file, const WatchedBuffer& buffer) {
  // A deflated file is read in blocks, of which the last is always short.
  if (buffer.fell_short() && !file.GetHeader().GetDataSetTransferSyntax().IsEncoded())
    fail("it is truncated; copy it again");
}

void copy_known(const gdcm::DataSet& from, DataSet& to, int depth) {
  for (const gdcm::DataElement& element : from.GetDES()) {
    const Attribute* attribute = attribute_of(element.GetTag().GetElementTag());
    if (attribute == nullptr || attribute->keyword == "PixelData") continue;
    Element& copy = to.elements.emplace_back(Element{attribute->number});
    if (attribute->representation != "SQ") {
      const gdcm::ByteValue* value = element.GetByteValue();
      if (value != nullptr && value->GetLength() > 0)
        copy.value.assign(value->GetPointer(), value->GetLength());
    } else if (const auto items = depth < kDeepestSequence ? element.GetValueAsSQ() : nullptr) {
      for (size_t i = 1; i <= items->GetNumberOfItems(); ++i)
        copy_known(items->GetItem(i).GetNestedDataSet(), copy.items.emplace_back(), depth + 1);
    }
  }
}

// GetBuffer() would hand a JPEG that it cannot decode to another program, in a temporary file.
class Pixels : public gdcm::Bitmap {
 public:
  explicit Pixels(const gdcm::Bitmap& read) : gdcm::Bitmap(read) {}

  bool decode(char* target) const {
    bool is_lossy = false;
    return TryRAWCodec(target, is_lossy) || TryJPEGCodec(target, is_lossy) ||
           TryJPEG2000Codec(target, is_lossy) || TryJPEGLSCodec(target, is_lossy) ||
           TryRLECodec(target, is_lossy);
  }
};

// Fails if the compressed picture is not of the header's size, which GDCM would copy regardless.
template <typename Codec>
std::optional<int> checked_precision(const gdcm::Bitmap& image) {
  Codec codec;
  if (!codec.CanDecode(image.GetTransferSyntax())) return std::nullopt;
  const gdcm::SequenceOfFragments* fragments = image.GetDataElement().GetSequenceOfFragments();
  if (fragments == nullptr) fail_damaged();
  std::stringstream stream;
  fragments->GetFragment(0).GetByteValue()->WriteBuffer(stream);
  gdcm::TransferSyntax syntax;
  codec.SetPixelFormat(image.GetPixelFormat());
  if (!codec.GetHeaderInfo(stream, syntax) || codec.GetDimensions()[0] != image.GetColumns() ||
      codec.GetDimensions()[1] != image.GetRows())
    fail_damaged();
  return codec.GetPixelFormat().GetBitsStored();
}

template <typename T>
void keep_low_bits(std::vector<char>& pixels, int bits) {
  const int unused = (8 * static_cast<int>(sizeof(T))) - bits;
  if (unused <= 0 || bits <= 0) return;
  for (T& value : std::span(reinterpret_cast<T*>(pixels.data()), pixels.size() / sizeof(T)))
    value = static_cast<T>(static_cast<T>(value << unused) >> unused);
}

template <typename Signed>
void keep_low_bits(std::vector<char>& pixels, int bits, bool is_signed) {
  return is_signed ? keep_low_bits<Signed>(pixels, bits)
                   : keep_low_bits<std::make_unsigned_t<Signed>>(pixels, bits);
}

DataSet parse_header(const Bytes& file) {
  WatchedBuffer buffer(file.chars());
  std::istream stream(&buffer);
  gdcm::Reader reader;
  reader.SetStream(stream);
  constexpr Tag kPixelData("PixelData");
  const gdcm::Tag pixels(kPixelData.number);
  if (!reader.ReadUpToTag(pixels, {pixels})) fail_damaged();
  check_whole(reader.GetFile(), buffer);
  DataSet header;
  copy_known(reader.GetFile().GetHeader(), header, 0);
  copy_known(reader.GetFile().GetDataSet(), header, 0);
  return header;
}

std::vector<char> decode_pixels(const Bytes& file, const PixelFacts& facts) {
  const auto [size, stored_bits, is_signed] = facts;
  WatchedBuffer buffer(file.chars());
  std::istream stream(&buffer);
  gdcm::PixmapReader reader;
  reader.SetStream(stream);
  const bool is_read = reader.Read();
  check_whole(reader.GetFile(), buffer);
  if (!is_read) fail("its pixels are missing, damaged or of a kind that GDCM does not read");
  const Pixels image(reader.GetPixmap());
  const gdcm::ByteValue* plain = image.GetDataElement().GetByteValue();
  if (image.GetBufferLength() != size || (plain != nullptr && plain->GetLength() < size))
    fail("its pixels are not of the size that its header gives; copy it again");

  const int allocated = image.GetPixelFormat().GetBitsAllocated();
  int bits = stored_bits;
  const bool is_jpeg =
      checked_precision<gdcm::JPEGCodec>(image) || checked_precision<gdcm::JPEGLSCodec>(image);
  // These codecs store no stray bits, but a lossy one may overshoot.
  if (is_jpeg && !is_signed) bits = allocated;
  bits = checked_precision<gdcm::JPEG2000Codec>(image).value_or(bits);

  std::vector<char> pixels(size);
  if (!image.decode(pixels.data()))
    fail("its compressed pixels are damaged, or of a kind that GDCM does not read");
  if (allocated == 8) keep_low_bits<int8_t>(pixels, bits, is_signed);
  if (allocated == 16) keep_low_bits<int16_t>(pixels, bits, is_signed);
  if (allocated == 32) keep_low_bits<int32_t>(pixels, bits, is_signed);
  return pixels;
}

constexpr Gdcm kCalls = {parse_header, decode_pixels};

}  // namespace
}  // namespace cuboid::dicom

const cuboid::dicom::Gdcm* cuboid_gdcm() { return &cuboid::dicom::kCalls; }
