// The loop over a function's calls, for any number of rows of its inputs.

struct Call { void (*kernel)(char* const*); char* const* arguments; };
struct Column { char* rows; char* fixed; long bytes; };

// For each row: take the inputs' row, make the calls, and keep the outputs as theirs.
extern "C" void run(const Call* calls, long count, const Column* columns, long inputs,
                    long outputs, long rows) {
  for (long row = 0; row < rows; row++) {
    for (const Column* c = columns; c < columns + inputs; c++)
      __builtin_memcpy(c->fixed, c->rows + row * c->bytes, c->bytes);
    for (const Call* call = calls; call < calls + count; call++) call->kernel(call->arguments);
    for (const Column* c = columns + inputs; c < columns + inputs + outputs; c++)
      __builtin_memcpy(c->rows + row * c->bytes, c->fixed, c->bytes);
  }
}
