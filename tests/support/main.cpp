#define BOOST_TEST_MODULE quantjit
#include <boost/test/unit_test.hpp>
