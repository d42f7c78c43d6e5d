#pragma once

#include "runtime/files/gguf/model.hpp"

struct qj_gguf : qj::GgufModel {
  using GgufModel::GgufModel;
};
