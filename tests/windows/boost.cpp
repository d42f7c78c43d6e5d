// Boost.Test itself, which no package has built for this toolchain.
#include <boost/test/included/unit_test.hpp>
