// One fault for the host sanitizers, chosen by name. A comment names the line that the report must blame.
#include <climits>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

int *volatile forgotten;
char plenty[64];
volatile int four = 4, sink;

int main(int, char **arguments) {
    const std::string fault = arguments[1];
    int *block = static_cast<int *>(std::calloc(4, sizeof(int)));
    std::vector<int> numbers(4);
    if (fault == "write") block[four] = 1;                                       // write
    if (fault == "read") sink = block[four];                                     // read
    if (fault == "copy") std::memcpy(block, plenty, four * 5);                   // copy
    if (fault == "library") std::fill_n(numbers.begin(), four + 1, 7);           // library
    if (fault == "new") forgotten = new int[9], forgotten = nullptr;             // new
    if (fault == "overflow") sink = INT_MAX + four;                              // overflow
    if (fault == "align") sink = *(int *)((char *)block + four - 3);             // align
    if (fault == "wild") *(int *)(long)(four * 4) = 1;                           // wild
    std::free(block);
    if (fault == "stale") sink = block[0];                                       // stale
    if (fault == "twice") std::free(block);                                      // twice
}
