#include <lamina/cuda.hpp>

#include <numeric>

#include "cuda/runtime/compiler.hpp"
#include "cuda/runtime/gpu.hpp"
#include "cuda/runtime/kernel_name.hpp"
#include "tests/support.hpp"

namespace lamina::test::kernel_test {
namespace {

constexpr Device gpu = Device::cuda();

constexpr const char* source = R"(
extern "C" __global__ void nothing() {}
extern "C" __global__ void add(int* values, int term) { values[blockIdx.x * blockDim.x + threadIdx.x] += term; }
extern "C" __global__ void reverse(int* values, int count) {
  extern __shared__ int staged[];
  for (int at = threadIdx.x; at < count; at += blockDim.x) staged[at] = values[at];
  __syncthreads();
  for (int at = threadIdx.x; at < count; at += blockDim.x) values[at] = staged[count - 1 - at];
}
extern "C" __global__ void store_late(int* out, int value) {
  for (const long long start = clock64(); clock64() - start < 50000000;) {}
  *out = value;
}
namespace ops {
template <class T> __global__ void scale(T* values, T factor) { values[threadIdx.x] *= factor; }
template __global__ void scale(float*, float);
template __global__ void scale(double*, double);
}
__global__ void twice(int* value) { *value *= 2; }
__global__ void twice(float* value) { *value *= 2; }
)";

class UserKernel : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu.available()) GTEST_SKIP() << "no GPU";
  }
  template <class... Arguments>
  static Kernel<Arguments...> find(const std::string& name) {
    return {Module::from_source(source), name};
  }
};

TEST(Module, SourceKeepsItsInstantiatedTemplates) {
  const std::string cubin = detail::cuda::compile(source, 90);
  EXPECT_NE(cubin.find("_ZN3ops5scaleIdEEvPT_S1_"), std::string::npos);
  EXPECT_NE(cubin.find("_Z5twicePi"), std::string::npos);
}

TEST(Module, SymbolsReadAsCppNames) {
  using detail::cuda::kernel_name;
  EXPECT_EQ(kernel_name("f"), "f");
  EXPECT_EQ(kernel_name("_Z5twicePi"), "twice");
  EXPECT_EQ(kernel_name("_ZN3ops5scaleIdEEvPT_S1_"), "ops::scale<double>");
  EXPECT_EQ(kernel_name("_Z5applyPFviE"), "apply");
  EXPECT_EQ(kernel_name("_Zbroken"), "_Zbroken");
}

TEST(Module, RefusesWhatIsNoImage) {
  EXPECT_TRUE(throws([] { Module::from_image({}); }, {"not a cubin"}));
  EXPECT_TRUE(throws([] { Module::from_ptx(source); }, {"not a cubin"}));
  EXPECT_TRUE(throws([] { Module::from_source(source, Device::cpu()); }, {"cpu"}));
  EXPECT_TRUE(throws([] { Module::from_source(source, Device::cuda(999)); }, {"GPU"}));
}

TEST_F(UserKernel, RunsInOrderWithCopiesByDefault) {
  Buffer<int> values(gpu, std::vector{1, 2, 3, 4});
  find<int*, int>("add")({.grid = 2, .block = 2}, values.data(), 10);
  find<>("nothing")({});
  EXPECT_EQ(values.to_vector(), (std::vector{11, 12, 13, 14}));
}

TEST_F(UserKernel, IsFoundByItsCppName) {
  Buffer<double> values(gpu, std::vector{1.0, 2.0});
  find<double*, double>("ops::scale<double>")({.block = 2}, values.data(), 1.5);
  EXPECT_EQ(values.to_vector(), (std::vector{1.5, 3.0}));
  EXPECT_TRUE(throws([] { find<int*>("twice"); }, {"overloaded", "_Z5twicePi"}));
  EXPECT_NO_THROW(find<int*>("_Z5twicePi"));
  EXPECT_TRUE(throws([] { find<>("absent"); }, {"no kernel absent", "ops::scale<float>"}));
}

TEST_F(UserKernel, RefusesOtherArguments) {
  EXPECT_TRUE(throws([] { find<int*>("add"); }, {"add", "[8, 4]", "not [8]"}));
  EXPECT_TRUE(throws([] { find<int*, double>("add"); }, {"add", "not [8, 8]"}));
  EXPECT_TRUE(throws([] { find<int*, int, int>("add"); }, {"add", "not [8, 4, 4]"}));
}

TEST_F(UserKernel, ErrorsNameTheCauseAndLeaveTheGpuUsable) {
  EXPECT_TRUE(throws([] { Module::from_source("__global__ void f() { unheard_of(); }"); }, {"unheard_of"}));
  const Kernel<> nothing = find<>("nothing");
  EXPECT_TRUE(throws([&] { nothing({.block = 5000}); }, {"nothing", "block 5000x1x1"}));
  EXPECT_TRUE(throws([&] { nothing({.shared_bytes = 1 << 30}); }, {"nothing", "shared"}));
  EXPECT_TRUE(throws([&] { nothing({.stream = Stream(Device::cpu())}); }, {"nothing", "on a GPU"}));
  nothing({});
  EXPECT_NO_THROW(gpu.synchronize());
}

TEST_F(UserKernel, GetsMoreThanTheDefaultSharedMemory) {
  std::vector<int> values(15'000);
  std::iota(values.begin(), values.end(), 0);
  Buffer<int> buffer(gpu, values);
  find<int*, int>("reverse")({.block = 256, .shared_bytes = 60'000}, buffer.data(), 15'000);
  EXPECT_EQ(buffer.to_vector(), std::vector<int>(values.rbegin(), values.rend()));
}

TEST_F(UserKernel, ABufferFreedUnderAStreamIsNotReusedEarly) {
  const auto store_late = find<int*, int>("store_late");
  const Stream stream(gpu);
  store_late({.stream = stream}, Buffer<int>(gpu, 1).data(), 1);
  const Buffer<int> heir(gpu, 1, 2);
  stream.synchronize();
  EXPECT_EQ(heir.to_vector(), std::vector{2});
}

TEST_F(UserKernel, AStreamWaitsForAnother) {
  const auto store_late = find<int*, int>("store_late");
  const auto add = find<int*, int>("add");
  Buffer<int> value(gpu, 1, 0);
  const Stream first(gpu);
  store_late({.stream = first}, value.data(), 5);
  Stream::main(gpu).wait_for(first);
  add({}, value.data(), 1);
  EXPECT_EQ(value.to_vector(), std::vector{6});
}

TEST_F(UserKernel, ABlockingCopyIsDoneWithItsPinnedSource) {
  PinnedBuffer<int> source(gpu, 1);
  Buffer<int> value(gpu, 1);
  find<int*, int>("store_late")({}, value.data(), 0);
  source[0] = 1;
  value.write(source);
  source[0] = 2;
  EXPECT_EQ(value.to_vector(), std::vector{1});
}

TEST_F(UserKernel, ACustomOpMustLaunchOnItsCallsStream) {
  const CustomOp op{.name = "stray", .cuda = [](const OpCall&) { find<>("nothing")({}); }};
  const auto function = [&](Value x) { return op({x}, x.shape(), x.dtype()); };
  EXPECT_TRUE(throws([&] { run_once(gpu, function, list_of({1})); }, {"stray", "nothing", "stream()"}));
  EXPECT_NO_THROW(find<>("nothing")({}));
}

TEST_F(UserKernel, ACustomOpLoadsItsModuleWhenNoMoreAreKept) {
  const auto storing = [](int number) {
    return "__global__ void store(double* out) { *out = " + std::to_string(number) + "; }";
  };
  std::vector<std::string> sources(512);
  for (int number = 0; std::string & text : sources) text = storing(number++);
  Buffer<double> out(gpu, 1);
  for (const Module& module :
       detail::cuda::load_modules(sources, detail::cuda::Gpu::get(0).hardware().architecture))
    Kernel<double*>(module, "store")({}, out.data());
  const CustomOp op{.name = "store", .cuda = [&](const OpCall& call) {
                      const Kernel<double*> kernel(Module::from_source(storing(-1)), "store");
                      kernel({.stream = call.stream()}, call.output<double>().data());
                    }};
  EXPECT_TRUE(same(
      run_once(gpu, [&](Value x) { return op({x}, x.shape(), x.dtype()); }, list_of({0})), list_of({-1})));
}

}  // namespace
}  // namespace lamina::test::kernel_test
