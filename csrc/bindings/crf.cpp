#include "bindings/core.h"

void pgn::bind_crf(py::module_&) {}
