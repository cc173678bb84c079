#include "tests/support.hpp"

namespace lamina::test::shape_test {
namespace {

TEST(Shape, CountsAxesFromEitherEnd) {
  constexpr Shape shape{2, 3, 4};
  static_assert(shape.rank() == 3 && shape.size() == 24 && shape[-1] == 4);
  EXPECT_EQ(shape.inserted(1, 7), (Shape{2, 7, 3, 4}));
  EXPECT_EQ(shape.inserted(-1, 7), (Shape{2, 3, 4, 7}));
  EXPECT_EQ(shape.erased(-2), (Shape{2, 4}));
  EXPECT_EQ(to_string(shape), "[2, 3, 4]");
}

TEST(Shape, IsARangeOfItsAxes) {
  EXPECT_EQ(std::ranges::distance(Shape{2, 3, 4}), 3);
  const Shape free{-1, 5};
  EXPECT_EQ(std::span(free).size(), 2);
  EXPECT_TRUE(std::ranges::equal(free, std::array{-1, 5}));
}

TEST(Shape, AScalarHasOneElement) {
  EXPECT_EQ(Shape{}.size(), 1);
  EXPECT_EQ((Shape{3, 0}).size(), 0);
  EXPECT_NE(Shape{}, Shape{0});
  EXPECT_NE(Shape{}, Shape{1});
}

TEST(Shape, RefusesWhatPassesItsLimits) {
  EXPECT_TRUE(throws([] { Shape{2, 3}[2]; }, {"[2, 3]", "axis 2"}));
  EXPECT_TRUE(throws([] { Shape{2, 3}[-3]; }, {"[2, 3]", "axis -3"}));
  EXPECT_TRUE(throws([] { Shape{2, -3}.size(); }, {"[2, -3]", "negative"}));
  EXPECT_TRUE(throws([] { Shape{1L << 32, 1L << 32}.size(); }, {"too large"}));
  EXPECT_TRUE(throws([] { Shape{1, 1, 1, 1, 1, 1, 1, 1}.push_back(1); }, {"8 axes"}));
}

}  // namespace
}  // namespace lamina::test::shape_test
