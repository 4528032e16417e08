/* Custom operators for the domain "test". Twice doubles two floats, crashes if the first is -1, and hangs if it is -2.
   The C API is reached by slot number, so that no header is needed. */
#include <signal.h>
#include <stdint.h>
#include <unistd.h>

static void **api;
typedef void *(*five)(void *, size_t, void *, size_t, void *);
typedef void *(*three)(void *, void *, void *);

static void *call(int slot, void *a, void *b, void *c) { return ((three)api[slot])(a, b, c); }
static void *create(void) { return &api; }
static const char *name(void) { return "Twice"; }
static void *none(void) { return 0; }
static size_t one(void) { return 1; }
static void destroy(void) {}

static void compute(void *kernel, void *context) {
    void *input, *output;
    float *x, *y;
    int64_t shape[] = {2};
    call(90, context, 0, &input);
    ((five)api[91])(context, 0, shape, 1, &output);
    call(51, input, &x, 0);
    call(51, output, &y, 0);
    if (x[0] == -1) raise(SIGSEGV);
    while (x[0] == -2) pause();
    y[0] = 2 * x[0];
    y[1] = 2 * x[1];
}

static struct {
    uint32_t version;
    void *methods[40];
} twice = {8, {create, name, none, one, one, one, one, compute, destroy, none, none}};

void *RegisterCustomOps(void *options, void **base) {
    void *domain;
    api = ((void **(*)(uint32_t))base[0])(1);
    call(26, "test", &domain, 0);
    call(27, domain, &twice, 0);
    return call(28, options, domain, 0);
}
