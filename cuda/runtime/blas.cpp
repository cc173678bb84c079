#include "cuda/runtime/blas.hpp"

#include <cublas_v2.h>

#include <map>
#include <mutex>

#include "cuda/runtime/gpu.hpp"
#include "cuda/runtime/initcheck.hpp"
#include "cuda/runtime/shared_library.hpp"
#include "framework/core/fail.hpp"

namespace lamina::detail::cuda {
namespace {

class Cublas {
 public:
  static Cublas& get() {
    static auto* const cublas = new Cublas;
    return *cublas;
  }

  cublasHandle_t handle() {
    int device = 0;
    cuda::check(cudaGetDevice(&device), "starting cuBLAS");
    cublasHandle_t& handle = handles_[device];
    if (handle == nullptr) {
      check(create_(&handle));
      check(set_math_(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    }
    return handle;
  }

  // cuBLAS is column-major, so it computes the transpose: b' a'.
  void run(const Gemm& gemm, Precision precision, std::span<std::byte> workspace, cudaStream_t stream) {
    const auto& [a, b, c, rows, columns, depth, batch, accumulate] = gemm;
    check(set_stream_(handle(), stream));
    check(set_workspace_(handle(), workspace.data(), workspace.size()));
    const std::array<double, 2> doubles{0, 1};
    const std::array<float, 2> floats{0, 1};
    const auto factor = [&](bool one) {
      return precision == Precision::f64 ? static_cast<const void*>(&doubles.at(one)) : &floats.at(one);
    };
    const cublasComputeType_t compute = precision == Precision::f64    ? CUBLAS_COMPUTE_64F
                                        : precision == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                       : CUBLAS_COMPUTE_32F;
    check(gemm_(handle(), operation(b), operation(a), columns, rows, depth, factor(true), b.data, type(b),
                b.pitch, b.batch_stride, a.data, type(a), a.pitch, a.batch_stride, factor(accumulate), c.data,
                type(c), c.pitch, c.batch_stride, batch, compute, CUBLAS_GEMM_DEFAULT));
  }

  std::string description() const {
    std::array<int, 2> version{};
    check(get_property_(MAJOR_VERSION, version.data()));
    check(get_property_(MINOR_VERSION, &version[1]));
    return fmt::format("{}.{}, in {}", version[0], version[1], library_.path().string());
  }

  std::mutex mutex;

 private:
  static cublasOperation_t operation(const Matrix& matrix) {
    return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  }
  static cudaDataType type(const Matrix& matrix) {
    return matrix.dtype == DType::f64   ? CUDA_R_64F
           : matrix.dtype == DType::f32 ? CUDA_R_32F
           : matrix.dtype == DType::f16 ? CUDA_R_16F
                                        : CUDA_R_16BF;
  }
  void check(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS: {}", describe_(status));
  }

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member
#define LAMINA_SYMBOL(member, name) decltype(::name)* member = library_.get<decltype(::name)>(#name)
  SharedLibrary library_{"cublas"};
  LAMINA_SYMBOL(create_, cublasCreate_v2);
  LAMINA_SYMBOL(set_math_, cublasSetMathMode);
  LAMINA_SYMBOL(set_stream_, cublasSetStream_v2);
  LAMINA_SYMBOL(set_workspace_, cublasSetWorkspace_v2);
  LAMINA_SYMBOL(gemm_, cublasGemmStridedBatchedEx_64);
  LAMINA_SYMBOL(get_property_, cublasGetProperty);
  LAMINA_SYMBOL(describe_, cublasGetStatusString);
#undef LAMINA_SYMBOL
  std::map<int, cublasHandle_t> handles_;
};

void clear_outputs(const Gemm& gemm, std::span<std::byte> workspace, cudaStream_t stream) {
  check(cudaMemsetAsync(workspace.data(), 0, workspace.size(), stream), "clearing memory");
  const std::size_t size = size_of(gemm.c.dtype);
  for (std::int64_t i = 0; i < gemm.batch && !gemm.accumulate; ++i) {
    check(cudaMemset2DAsync(gemm.c.data + i * gemm.c.batch_stride * size, gemm.c.pitch * size, 0,
                            gemm.columns * size, gemm.rows, stream),
          "clearing memory");
  }
}

}  // namespace

std::string describe_blas() { return Cublas::get().description(); }

void prepare_blas() {
  const std::scoped_lock lock(Cublas::get().mutex);
  Cublas::get().handle();
}

void gemm(const Gemm& gemm, Precision precision, std::span<std::byte> workspace, cudaStream_t stream) {
  const std::scoped_lock lock(Cublas::get().mutex);
  if (under_initcheck()) clear_outputs(gemm, workspace, stream);
  Cublas::get().run(gemm, precision, workspace, stream);
}

}  // namespace lamina::detail::cuda
