#pragma once

// Everything that training needs.

#include <cstdio>

#include <lamina/core/dlpack.hpp>
#include <lamina/core/threads.hpp>
#include <lamina/data/arrays.hpp>
#include <lamina/data/augment.hpp>
#include <lamina/data/cifar10.hpp>
#include <lamina/data/images.hpp>
#include <lamina/data/mnist.hpp>
#include <lamina/data/table_encoder.hpp>
#include <lamina/distributed.hpp>
#include <lamina/files/npy.hpp>
#include <lamina/files/png.hpp>
#include <lamina/files/safetensors.hpp>
#include <lamina/graph/attention.hpp>
#include <lamina/graph/custom_op.hpp>
#include <lamina/graph/distributions.hpp>
#include <lamina/graph/grid_sample.hpp>
#include <lamina/graph/ops.hpp>
#include <lamina/graph/scan.hpp>
#include <lamina/layers/activations.hpp>
#include <lamina/layers/basic.hpp>
#include <lamina/layers/combinators.hpp>
#include <lamina/layers/convolution.hpp>
#include <lamina/layers/embedding.hpp>
#include <lamina/layers/linear.hpp>
#include <lamina/layers/losses.hpp>
#include <lamina/layers/normalization.hpp>
#include <lamina/layers/pooling.hpp>
#include <lamina/layers/recurrent.hpp>
#include <lamina/layers/shapes.hpp>
#include <lamina/layers/tap.hpp>
#include <lamina/layers/transformer.hpp>
#include <lamina/plan/step.hpp>
#include <lamina/training/finite_difference.hpp>
#include <lamina/training/fit.hpp>
#include <lamina/training/gradient_check.hpp>
#include <lamina/training/incremental.hpp>
#include <lamina/training/key_value_cache.hpp>
#include <lamina/training/lbfgs.hpp>
#include <lamina/training/ragged.hpp>
#include <lamina/training/report.hpp>
#include <lamina/training/summary.hpp>
#include <lamina/training/tensorboard.hpp>
