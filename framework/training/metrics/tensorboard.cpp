// An event file is a series of TFRecords, each an `Event` of TensorBoard's event.proto.

#include <lamina/training/tensorboard.hpp>

#include <unistd.h>
#include <protozero/pbf_writer.hpp>

#include <bit>
#include <chrono>
#include <cmath>
#include <fstream>
#include <mutex>

#include "framework/core/ranks.hpp"
#include "framework/files/file.hpp"
#include "framework/files/png.hpp"

namespace lamina {
namespace {

using protozero::pbf_writer;

// The fields' numbers.
namespace event {
constexpr int wall_time = 1, step = 2, file_version = 3, summary = 5, session_log = 7;
}
namespace summary_value {
constexpr int tag = 1, simple_value = 2, image = 4;
}

template <class T>
std::string little_endian(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// `bytes`, and then their CRC-32C as TFRecord masks it.
std::string with_checksum(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82f63b78U;
  }
  return bytes + little_endian<std::uint32_t>(std::rotr(~crc, 15) + 0xa282ead8U);
}

/// A `Summary` of one value.
std::string summary_of(const std::string& tag, const std::function<void(pbf_writer&)>& fill) {
  std::string value, summary;
  pbf_writer fields(value);
  fields.add_string(summary_value::tag, tag);
  fill(fields);
  pbf_writer(summary).add_message(1, value);
  return summary;
}

void log_metrics(const TensorBoard& board, const std::string& part, const Metrics& metrics,
                 std::int64_t step) {
  board.add_scalar("loss/" + part, metrics.loss, step);
  for (const auto& [name, value] :
       {std::pair{"accuracy/", metrics.accuracy}, {"mae/", metrics.mae}, {"rmse/", metrics.rmse}}) {
    if (!std::isnan(value)) board.add_scalar(name + part, value, step);
  }
  for (const auto& [name, value] : metrics.custom)
    board.add_scalar(fmt::format("{}/{}", name, part), value, step);
}

}  // namespace

struct TensorBoard::File {
  std::filesystem::path path;
  std::ofstream stream;
  std::mutex mutex;

  /// Adds an event whose `field` is a string or a message.
  void write(std::int64_t step, int field, const std::string& contents) {
    if (path.empty()) return;
    std::string record;
    pbf_writer fields(record);
    fields.add_double(
        event::wall_time,
        std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count());
    fields.add_int64(event::step, step);
    fields.add_bytes(field, contents);
    const std::scoped_lock lock(mutex);
    if (!(stream << with_checksum(little_endian<std::uint64_t>(record.size())) << with_checksum(record)
                 << std::flush))
      detail::fail("{}: can't write: {}", path.string(), std::generic_category().message(errno));
  }
};

TensorBoard::TensorBoard(const std::filesystem::path& folder) : file_(std::make_shared<File>()) {
  if (const detail::Ranks* ranks = detail::Ranks::current; ranks != nullptr && ranks->own != 0) return;
  std::error_code ignored;  // opening the file says why
  std::filesystem::create_directories(folder, ignored);
  // TensorBoard reads a folder's files in the order of their names.
  const auto now = std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
  file_->path = folder / fmt::format("events.out.tfevents.{}.{:09}.{}", now / 1'000'000'000,
                                     now % 1'000'000'000, getpid());
  file_->stream.open(file_->path, std::ios::binary);
  file_->write(0, event::file_version, "brain.Event:2");
}

void TensorBoard::add_scalar(const std::string& tag, double value, std::int64_t step) const {
  file_->write(step, event::summary, summary_of(tag, [&](pbf_writer& fields) {
                 fields.add_float(summary_value::simple_value, static_cast<float>(value));
               }));
}

void TensorBoard::add_image(const std::string& tag, const Tensor& image, std::int64_t step) const {
  const std::string png = detail::png_of(image);
  const Shape& shape = image.shape();
  file_->write(step, event::summary, summary_of(tag, [&](pbf_writer& fields) {
                 pbf_writer picture(fields, summary_value::image);
                 for (int field = 0;
                      const std::int64_t size : {shape[-2], shape[-1], shape.rank() == 3 ? shape[0] : 1})
                   picture.add_int64(++field, size);
                 picture.add_bytes(4, png);
               }));
}

FitCallback tensorboard_log(const std::filesystem::path& folder, std::int64_t every) {
  if (every < 0) detail::fail("tensorboard_log: `every` can't be negative, but is {}", every);
  const auto board = std::make_shared<std::optional<TensorBoard>>();
  const auto start = [=](FitState& state) {
    // The status START tells the reader to drop what a killed run logged after its checkpoint.
    std::string start;
    pbf_writer(start).add_enum(1, 1);
    board->emplace(folder).file_->write(state.steps + 1, event::session_log, start);
  };
  const auto epoch = [=](FitState& state) {
    const Epoch& last = state.history.back();
    log_metrics(**board, "train", last.train, state.steps);
    if (last.validation) log_metrics(**board, "validation", *last.validation, state.steps);
  };
  FitCallback callback{.on_epoch = epoch, .every = std::max<std::int64_t>(1, every), .on_start = start};
  if (every > 0)
    callback.on_step = [=](FitState& state) { log_metrics(**board, "running", state.train, state.steps); };
  return callback;
}

}  // namespace lamina
