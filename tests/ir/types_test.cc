#include "core/formats/text/types.h"

#include <cmath>
#include <limits>
#include <random>

#include "core/ir/narrow_floats.h"
#include "core/ir/tensor.h"
#include "tests/support/testing.h"

namespace graphkiln {
namespace {

Dim N() { return Dim::Symbol("n"); }
Dim M() { return Dim::Symbol("m"); }

TEST(Dim, EqualExpressionsHaveOneForm) {
  EXPECT_TRUE(ProvablyEqual((N() + 1) * (N() - 1), N() * N() - 1));
  EXPECT_EQ((N() * M() * 2 - N() + 3).ToString(), "2*m*n-n+3");
  EXPECT_TRUE((N() - N()).Is(0));
}

TEST(Dim, AnUnknownEqualsNothing) {
  EXPECT_FALSE(ProvablyEqual(Dim(), Dim()));
  EXPECT_FALSE((Dim() - Dim()).known());
  EXPECT_FALSE(ProvablyEqual(N(), M()));
}

TEST(Dim, DividesExactlyOrNotAtAll) {
  EXPECT_EQ((N() * M() * 12).ExactDiv(N() * 4).ToString(), "3*m");
  EXPECT_FALSE((N() * 6).ExactDiv(4).known());
  EXPECT_FALSE((N() + 1).ExactDiv(N()).known());
  EXPECT_FALSE(N().ExactDiv(0).known());
}

TEST(Dim, OverflowAndGrowthGiveUnknown) {
  EXPECT_FALSE((Dim(std::numeric_limits<int64_t>::max()) + 1).known());
  EXPECT_FALSE((N() * (int64_t{1} << 62U) * 4).known());
  Dim power = N() + M();
  for (int i = 0; i < 100; ++i) power = power * power;
  EXPECT_FALSE(power.known());
}

// Putting numbers into the printed form and reading it back evaluates it.
TEST(Dim, AgreesWithIntegerArithmetic) {
  std::mt19937 random(1);
  const auto small = [&] { return static_cast<int64_t>(random() % 9) - 4; };
  for (int trial = 0; trial < 500; ++trial) {
    const auto n = static_cast<int64_t>(random() % 10);
    Dim symbolic = N();
    int64_t number = n;
    for (int step = 0; step < 4; ++step) {
      const int64_t factor = small();
      const int64_t offset = small();
      const int64_t divisor = std::abs(small()) + 1;
      symbolic = (symbolic * factor + offset + N()).FloorDiv(divisor);
      number = static_cast<int64_t>(
          std::floor(static_cast<double>(number * factor + offset + n) / static_cast<double>(divisor)));
    }
    if (!symbolic.known()) continue;
    std::string text = "f32[" + symbolic.ToString() + "]";
    ASSERT_EQ(Unwrap(text::ParseType(text)).shape->front(), symbolic) << text;
    std::ranges::replace(text, 'n', static_cast<char>('0' + n));
    ASSERT_EQ(Unwrap(text::ParseType(text)).shape->front().constant(), number) << text;
    ASSERT_FALSE(symbolic.IsAtLeast(number + 1)) << text;
  }
}

TEST(Type, UnifyKeepsWhatIsMoreExact) {
  const auto unify = [](const char* a, const char* b) {
    const std::optional<Type> both = Unify(Unwrap(text::ParseType(a)), Unwrap(text::ParseType(b)));
    return both ? ToString(*both) : "conflict";
  };
  EXPECT_EQ(unify("?[n,?,k]", "f32[2,m,?]"), "f32[2,m,k]");
  EXPECT_EQ(unify("f32[2]", "f32[3]"), "conflict");
  EXPECT_EQ(unify("f32[2]", "f32[2,1]"), "conflict");
  EXPECT_EQ(unify("f32", "i64"), "conflict");
}

TEST(Type, SubByteSizesRoundUp) {
  EXPECT_EQ(Unwrap(text::ParseType("i4[3]")).byte_size(), 2);
  EXPECT_EQ(Unwrap(text::ParseType("f6e2m3[5]")).byte_size(), 4);
  EXPECT_EQ(Unwrap(text::ParseType("f32[n]")).byte_size(), std::nullopt);
}

TEST(Tensor, FillTellsTheTwoZerosApart) {
  EXPECT_EQ(FillOf(MakeTensor<float>(DType::kF16, {3}, {1, 1, 1})), Fill::kOnes);
  EXPECT_EQ(FillOf(MakeTensor<float>(DType::kF32, {2}, {0, 0})), Fill::kZeros);
  EXPECT_EQ(FillOf(MakeTensor<float>(DType::kF32, {2}, {-0.0F, -0.0F})), Fill::kOther);
  EXPECT_EQ(FillOf(MakeTensor<float>(DType::kF32, {3}, {1, 1, 2})), Fill::kOther);
}

template <typename Narrow>
void ExpectEveryNumberSurvives() {
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const auto wide = static_cast<float>(std::bit_cast<Narrow>(static_cast<uint16_t>(bits)));
    if (std::isnan(wide)) continue;
    ASSERT_EQ(std::bit_cast<uint16_t>(Narrow(wide)), bits);
  }
}

TEST(NarrowFloat, RoundsToNearestEven) {
  ExpectEveryNumberSurvives<Float16>();
  ExpectEveryNumberSurvives<BFloat16>();
  const auto half = [](float value) { return std::bit_cast<uint16_t>(Float16(value)); };
  EXPECT_EQ(half(1), 0x3C00);
  EXPECT_EQ(half(2049), half(2048));
  EXPECT_EQ(half(2051), half(2052));
  EXPECT_EQ(half(65519), 0x7BFF);
  EXPECT_EQ(half(65520), 0x7C00);
  EXPECT_EQ(half(0x1p-25F), 0);
  EXPECT_EQ(std::bit_cast<uint16_t>(BFloat16(-2.5F)), 0xC020);
}

}  // namespace
}  // namespace graphkiln
