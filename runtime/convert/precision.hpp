// How well a format holds weights. It is measured on a sample, so any descriptor has an answer.
#pragma once

#include "formats/descriptor/format.hpp"

namespace qj {

struct Precision {
  double error = 0;  // the squared error of Gaussian weights, over their variance
  // Its own scales do not reach down to a model's weights, so each tensor wants a factor.
  bool wants_factor = false;
};

// Throws for a format that the quantizer cannot write.
Precision precision_of(const Format& format);

// The power of two to divide a tensor by, so that its largest magnitude comes near the format's.
float factor_for(const Format& format, float largest);

}  // namespace qj
