// Convolutions, pooling and upsampling. Most stay with PyTorch's libraries, but their layouts are ours to
// choose.
#include "core/kernels/aten/formula.h"
#include "core/kernels/ir/tiled.h"
#include "core/plan/plan.h"

namespace graphkiln::kernels::formulas {
namespace {

// The same node on the formulas of its inputs. Those up to `last_image` are images.
Results WithChosenLayout(const AtenCall& c, std::string_view attribute, int64_t number, size_t last_image) {
  Graph& graph = c.builder().graph();
  const ValueList inputs = c.inputs();
  Require(last_image < inputs.size());
  for (size_t i = 0; i <= last_image; ++i) {
    const Type& type = graph.type(inputs[i]);
    Require(type.rank() == 4 && (type.dtype == DType::kF32 || type.dtype == DType::kBF16 ||
                                 (type.dtype == DType::kF16 && c.target().device() != "cpu")),
            "PyTorch's library has it");
  }
  const NodeId copy = c.builder().editor().Repeat(c.node(), inputs);
  graph.SetAttribute(copy, attribute, number);
  Results results;
  for (const ValueId output : graph.node(copy).outputs) results.emplace_back(c.builder(), output);
  return results;
}

// A convolution's setting, which may be given once for both axes.
int64_t Along(const AtenCall& c, std::string_view name, size_t axis, int64_t fallback) {
  const Axes numbers = c.integers(name);
  return numbers.empty() ? fallback : numbers[axis % numbers.size()];
}

// With channels last, oneDNN writes past its memory for a strided 1x1 kernel over less than a block of
// channels, and for padding that is as wide as the kernel.
bool IsSafeWithChannelsLast(const AtenCall& c) {
  constexpr int64_t kChannelBlock = 16;
  const Dims weight = c.tensor("weight").shape();
  if (weight.size() != 4) return false;
  const bool is_strided = Along(c, "stride", 0, 1) > 1 || Along(c, "stride", 1, 1) > 1;
  const bool may_be_pointwise = !weight[2].IsAtLeast(2) && !weight[3].IsAtLeast(2);
  if (is_strided && may_be_pointwise && !weight[1].IsAtLeast(kChannelBlock)) return false;
  return std::ranges::all_of(std::array<size_t, 2>{0, 1}, [&](size_t axis) {
    const int64_t padding = Along(c, "padding", axis, 0);
    return padding == 0 || ((weight[2 + axis] - 1) * Along(c, "dilation", axis, 1)).IsAtLeast(padding);
  });
}

// oneDNN reads images as they lie if channels come last, and copies them into blocks otherwise.
Results OnLibrary(const AtenCall& c, int64_t images) {
  Require(IsSafeWithChannelsLast(c), "PyTorch's library has it");
  return WithChosenLayout(c, kChannelsLastAttribute, images, images);
}

// With fewer elements, compiling the kernel takes longer than a job would save.
bool IsLargeAndDepthwise(const AtenCall& c) {
  constexpr double kLeastElements = 16384;
  const Expr input = c.tensor("input");
  const Expr weight = c.tensor("weight");
  const Expr gradient = c.tensor("grad_output");
  const auto is_image = [](const Expr& x) { return x.rank() == 4 && x.dtype() == DType::kF32; };
  return is_image(input) && is_image(weight) && is_image(gradient) && !c.flag("transposed") &&
         weight.size(1).Is(1) && ProvablyEqual(input.size(1), weight.size(0)) &&
         ProvablyEqual(std::span(input.shape()).first(2), std::span(gradient.shape()).first(2)) &&
         input.size(1).IsAtLeast(8) && c.builder().graph().Estimate(Product(input.shape())) >= kLeastElements;
}

// The kernel reads each pixel's gradient once for both results, where oneDNN takes a pass for each.
Results ConvolutionBackward(const AtenCall& c) {
  const Graph& graph = c.builder().graph();
  const ValueList& outputs = graph.node(c.node()).outputs;
  if (outputs.size() != 3 || !c.target().HasTiled(Prim::kDepthwiseBackward) || !IsLargeAndDepthwise(c))
    return OnLibrary(c, 2);
  TiledCall call(c.builder(), Prim::kDepthwiseBackward);
  const auto& [gradient, input, weight] =
      std::array{c.tensor("grad_output"), c.tensor("input"), c.tensor("weight")};
  call.Read("gradient", gradient);
  call.Read("input", input);
  call.Read("weight", weight);
  for (const auto& [name, least] : {std::pair("stride", 1), {"padding", 0}, {"dilation", 1}}) {
    for (const size_t axis : {0, 1}) {
      Require(Along(c, name, axis, least) >= least);
      call.AddSetting(Along(c, name, axis, least));
    }
  }
  Results results(3, Sum(gradient, {0, 2, 3}));
  if (graph.value(outputs[0]).is_used())
    results[0] = call.Write("input_gradient", DType::kF32, input.shape(), {0, 2, 3, 1});
  if (graph.value(outputs[1]).is_used())
    results[1] = call.Write("weight_gradient", DType::kF32, weight.shape());
  std::move(call).Emit(static_cast<double>(IntOr(graph.node(c.node()).attributes, kOperationsAttribute, 0)));
  return results;
}

Formula Follower(std::string_view ops, std::string_view signature, int64_t leader = 0) {
  return {ops, signature,
          [leader](const AtenCall& c) { return WithChosenLayout(c, kFollowsAttribute, leader, leader); },
          Gives::kAnything};
}

}  // namespace

Results FollowingFirstInput(const AtenCall& c) { return WithChosenLayout(c, kFollowsAttribute, 0, 0); }

Formulas Images() {
  using C = const AtenCall&;
  return {
      {"convolution", "input weight bias stride padding dilation transposed output_padding groups",
       [](C c) { return OnLibrary(c, 1); }},
      {"convolution_backward",
       "grad_output input weight bias_sizes stride padding dilation transposed output_padding groups "
       "output_mask",
       ConvolutionBackward},
      Follower("max_pool2d_with_indices", "self kernel_size stride padding dilation ceil_mode"),
      Follower("max_pool2d_with_indices_backward",
               "grad_output self kernel_size stride padding dilation ceil_mode indices", 1),
      Follower("avg_pool2d", "self kernel_size stride padding ceil_mode count_include_pad divisor_override"),
      Follower("avg_pool2d_backward",
               "grad_output self kernel_size stride padding ceil_mode count_include_pad divisor_override", 1),
      Follower("_adaptive_avg_pool2d", "self output_size"),
      Follower("_adaptive_avg_pool2d_backward", "grad_output self", 1),
      Follower("upsample_nearest2d", "self output_size scales_h scales_w"),
      Follower("upsample_nearest2d_backward", "grad_output output_size input_size scales_h scales_w"),
      Follower("upsample_bilinear2d", "self output_size align_corners scales_h scales_w"),
      Follower("upsample_bilinear2d_backward",
               "grad_output output_size input_size align_corners scales_h scales_w"),
  };
}

}  // namespace graphkiln::kernels::formulas
