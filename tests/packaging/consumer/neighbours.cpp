// Libraries that Lamina uses too. This Eigen is built for other vector instructions than Lamina's.

#include <Eigen/Core>

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_PNG  // from 2.28 on, PNM needs its code
#define STBI_ONLY_PNM
#include <stb/stb_image.h>

bool own_libraries_work() {
  const Eigen::MatrixXf ones = Eigen::MatrixXf::Ones(40, 40);
  const Eigen::MatrixXf product = ones * ones;
  const unsigned char picture[] = "P5 3 1 255 abc";
  int width = 0;
  stbi_info_from_memory(picture, sizeof picture, &width, nullptr, nullptr);
  return product(7, 9) == 40 && width == 3;
}
