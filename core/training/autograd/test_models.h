// Small trainable models, and a fixture that runs them on each kind of cluster.

#ifndef CORE_TRAINING_AUTOGRAD_TEST_MODELS_H_
#define CORE_TRAINING_AUTOGRAD_TEST_MODELS_H_

#include <map>
#include <string>
#include <vector>

#include "core/session/tests/cluster_fixture.h"
#include "core/training/autograd.h"

namespace weft::testing {

using Floats = std::vector<float>;
using NamedFloats = std::map<std::string, Floats>;

// Of shape [1, n].
Tensor Row(const Floats& values);
// Values between -1 and 1 that depend on `seed` alone.
Tensor Noise(Shape shape, int seed);

// y = x w, for x of shape [batch, 2] and w = [[a, 0], [0, b]].
GraphBuilder Diagonal(float a, float b);
// y = relu(x w1) w2, with a layer on each of two stages, all of `width`.
GraphBuilder Perceptron(int64_t width);

// These throw if they fail.
Session Trainable(const GraphBuilder& builder, const Cluster& cluster,
                  const ParameterOptions& parameters = {});
Session TrainableOn(int worker, const GraphBuilder& builder, const Cluster& cluster,
                    const ParameterOptions& parameters = {});
// Runs a step of a model whose input is "x" in `context`, and returns its first output.
Buffer Record(const autograd::Context& context, const Session& session,
              const Feeds::mapped_type& x);
NamedFloats GradientsOf(const autograd::Context& context, const Session& session);

// Waits until no worker holds a context or a Buffer.
bool NothingIsLeft(const Cluster& cluster);

}  // namespace weft::testing

#endif  // CORE_TRAINING_AUTOGRAD_TEST_MODELS_H_
