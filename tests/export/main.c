/* Runs the exported `model` on files: main OUTPUTS NBYTES... INPUT...
 *
 * Output k has the k-th NBYTES, and goes to the file "output<k>". The exit status is the model's.
 * Each buffer ends where a page that cannot be touched begins, give or take its alignment.
 */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

static void *fenced(size_t nbytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (nbytes + page - 1) / page * page;
    char *memory = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory + room, page, PROT_NONE)) exit(100);
    return memset(memory + room - nbytes, 0x5B, nbytes);
}

static void *contents(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END)) exit(101);
    size_t nbytes = (size_t)ftell(file);
    void *data = fenced(nbytes);
    rewind(file);
    if (fread(data, 1, nbytes, file) != nbytes || fclose(file)) exit(101);
    return data;
}

int main(int argc, char **argv) {
    const void *inputs[16];
    void *outputs[16], *workspace = fenced(MODEL_WORKSPACE_BYTES);
    int count = atoi(argv[1]), status = 0;
    for (int k = 0; k < count; k++) outputs[k] = fenced((size_t)atol(argv[2 + k]));
    for (int k = 2 + count; k < argc; k++) inputs[k - 2 - count] = contents(argv[k]);
    /* The second run finds the workspace as the first has left it. */
    for (int run = 0; run < 2; run++) status = model(inputs, outputs, workspace);
    for (int k = 0; k < count; k++) {
        char path[32];
        snprintf(path, sizeof path, "output%d", k);
        FILE *file = fopen(path, "wb");
        fwrite(outputs[k], 1, (size_t)atol(argv[2 + k]), file);
        fclose(file);
    }
    return status;
}
