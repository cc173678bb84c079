// Trains on the digits in the folder that it is given. It has no `using namespace`, and a global model.

#include <lamina/lamina.hpp>

bool own_libraries_work();

lamina::Model model(lamina::input(1, 28, 28) | (lamina::conv2d(6, 5) | lamina::relu()) |
                    lamina::max_pool2d(2) | lamina::flatten() | lamina::linear(10));

int main(int argc, char** argv) {
#ifdef DISTRIBUTED
  if (argc > 2) lamina::distribute();
#endif
  if (argc < 2 || !own_libraries_work()) return 1;
  const auto [train, test] = lamina::read_mnist(argv[1]);
  fit(model, train, lamina::cross_entropy(), lamina::Adam{.rate = 5e-3}, {.batch = 64, .progress = false});
  std::printf("accuracy %.3f\n", evaluate(model, test, lamina::cross_entropy()).accuracy);
  // This brings Lamina's own image decoder into a static link.
  try {
    lamina::decode_image({}, {});
  } catch (const lamina::Error& error) {
    std::puts(error.what());
  }
  try {
    std::puts(lamina::Device::cuda().name().c_str());
  } catch (const lamina::Error& error) {
    std::puts(error.what());
  }
}
