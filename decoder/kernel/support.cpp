// The work that the GPU variants leave to the CPU.
#include "checksum.h"
#include "copy.h"
