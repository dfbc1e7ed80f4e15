// The library that does the work of `okl run`. loader.cpp opens it once the program calls OCCA, and hands it the calls
// of each function that both define. It is one unit, which preloading.py compiles with these macros:
//
//   OKL_IDENTITY, OKL_PYTHON, OKL_PACKAGES   which okl_py it belongs to, and how to start that
//   OKL_PROPERTIES                           the keys of a program's properties that okl_py reads
//   OKL_BRIEF_HEADER_FLAGS                   the flags that give nvcc brief_cuda.h for its own headers
//   OKL_CHECKER                              for --check

#include "../../backends/launchers/occa/support/interface.hpp"

#include "loader.hpp"
#include "system.hpp"
#include "occa.hpp"
#include "events.hpp"
#include "tables.hpp"
#include "process.hpp"
#include "warnings.hpp"
#include "foreign.hpp"
#include "findings.hpp"
#include "defines.hpp"
#include "profile.hpp"
#include "timing.hpp"
#include "profile_report.hpp"
#include "python.hpp"
#include "modules.hpp"
#include "launching.hpp"
#include "scratch.hpp"
#include "claims.hpp"
#include "entries.hpp"
#include "contest.hpp"
#include "rosters.hpp"
#include "stand_ins.hpp"
#include "tuning.hpp"
#include "compiling.hpp"
#include "building.hpp"
#include "watching.hpp"
#include "concluding.hpp"

#ifdef OKL_CHECKER
#include "../../backends/dialects/check.h"
#include "../../runtime/drivers/check/records.h"
#include "../../runtime/drivers/check/checker.cpp"
#include "checking.hpp"
#endif
