// Standard ops of which we know only that they are pure, and how many inputs and outputs they take.
// That is enough to check them, merge them and drop them when dead.
#include "core/ops/families.h"

namespace graphkiln::ops {

void AddUninferredOps(OnnxOps& ops) {
  ops.AddEach({{"Optional", 15}, {"OptionalHasElement", 15}}, {.inputs = {0, 1}});
  ops.AddEach({{"BitCast", 26},
               {"BlackmanWindow", 17},
               {"ConcatFromSequence", 11},
               {"HammingWindow", 17},
               {"HannWindow", 17},
               {"ImageDecoder", 20},
               {"OptionalGetElement", 15},
               {"RegexFullMatch", 20},
               {"SequenceLength", 11},
               {"StringNormalizer", 10},
               {"TfIdfVectorizer", 9}},
              {.inputs = {1}});
  ops.AddEach({{"SequenceErase", 11}, {"DFT", 17}}, {.inputs = {1, 2}});
  ops.AddEach({{"AffineGrid", 20},
               {"CenterCropPad", 18},

               {"MaxRoiPool"},
               {"SequenceAt", 11},
               {"StringConcat", 20},
               {"SwiGLU", 28}},
              {.inputs = {2}});
  ops.AddEach({{"MaxUnpool", 9}, {"NegativeLogLikelihoodLoss", 12}, {"SequenceInsert", 11}},
              {.inputs = {2, 3}});
  ops.AddEach({{"Col2Im", 18}, {"RoiAlign", 10}}, {.inputs = {3}});
  ops.AddEach({{"GRU"}, {"RNN"}}, {.inputs = {3, 6}, .outputs = {0, 2}});
  ops.Add("Attention", {.since = 23, .inputs = {3, 6}, .outputs = {1, 4}});
  ops.Add("Attention", {.since = 24, .inputs = {3, 7}, .outputs = {1, 4}});
  ops.Add("DFT", {.since = 20, .inputs = {1, 3}});
  ops.Add("DeformConv", {.since = 19, .inputs = {3, 5}});
  ops.Add("LSTM", {.inputs = {3, 8}, .outputs = {0, 3}});
  ops.Add("MelWeightMatrix", {.since = 17, .inputs = {5}});
  ops.Add("NonMaxSuppression", {.since = 10, .inputs = {2, 5}});
  ops.Add("RotaryEmbedding", {.since = 23, .inputs = {3, 4}});
  ops.Add("STFT", {.since = 17, .inputs = {2, 4}});
  ops.Add("SequenceConstruct", {.since = 11, .inputs = {1, kMany}});
  ops.Add("SequenceEmpty", {.since = 11, .inputs = {0}});
  ops.Add("SoftmaxCrossEntropyLoss", {.since = 12, .inputs = {2, 3}, .outputs = {1, 2}});
  ops.Add("StringSplit", {.since = 20, .outputs = {2}});
}

}  // namespace graphkiln::ops
