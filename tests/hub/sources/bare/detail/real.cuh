#pragma once

#include "../../common/index.cuh"

namespace math {
using real = float;
}
