#include "bindings/core.h"

void pgn::bind_graph(py::module_&) {}
