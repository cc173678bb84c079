// This spelling is public: it must keep compiling and running as it stands.
// clang-format off
#include <lamina/lamina.hpp>
using namespace lamina;

void train_autoencoder(const Tensor& x) {
  Model encoder(input(784) | linear(32) | relu()), decoder(input(32) | linear(784));
  Optimizer adam(Adam{.rate = 1e-3}, encoder, decoder);
  Variable sparsity(0.0);
  Step step([&](Value batch) {
    Value code = encoder(batch);
    Value loss = mse(decoder(code), batch) + sparsity * mean(code);
    adam.minimize(loss);
    return loss;
  });
  for (int i = 0; i < 100; ++i) {
    sparsity.set(i * 1e-3);
    std::printf("%g\n", step(x).item());
  }
  std::vector<float> codes = encoder.predict(x).to_vector<float>();
}
