#include "bindings/core.h"

void pgn::bind_rouge(py::module_&) {}
