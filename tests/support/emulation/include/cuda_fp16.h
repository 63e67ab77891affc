// Stands in for CUDA's half: a type to store, which converts to and from float.
#pragma once

struct __half {
  __half() = default;
  __half(float value) : value_(_Float16(value)) {}
  operator float() const { return value_; }

 private:
  _Float16 value_;
};
