// The loop over a function's calls, for any number of rows of its inputs.

// A call of a kernel, or if `parts` is not 0 the heading of so many lists of `length` calls each.
// One that is neither ends the function.
struct Call { void (*kernel)(char* const*); char* const* arguments; long parts, length; };

// Each row has `count` items of `bytes`. They lie in order, unless `picks` says which to take.
struct Column { char *items, *fixed; long bytes, count; const long* picks; };

static void make_part(const void* heading, long part) {
  const long length = ((const Call*)heading)->length;
  const Call* first = (const Call*)heading + 1 + part * length;
  for (const Call* call = first; call < first + length; call++) call->kernel(call->arguments);
}

// With a constant size, each copy is one instruction.
template <long BYTES = 0>
static void pick(const Column c, const long* picks) {
  const long bytes = BYTES ? BYTES : c.bytes;
  for (long i = 0; i < c.count; i++)
    __builtin_memcpy(c.fixed + i * bytes, c.items + picks[i] * bytes, bytes);
}

static void take(const Column& c, long row) {
  if (!c.picks) return (void)__builtin_memcpy(c.fixed, c.items + row * c.bytes, c.bytes);
  const long* picks = c.picks + row * c.count;
  switch (c.bytes) {
    case 0: return;
    case 1: return pick<1>(c, picks);
    case 4: return pick<4>(c, picks);
    case 8: return pick<8>(c, picks);
    case 16: return pick<16>(c, picks);
    default: return pick(c, picks);
  }
}

// For each row: take the inputs' row, make the calls, and keep the outputs as theirs.
extern "C" void run(const Call* calls, long threads, const Column* columns, long inputs,
                    long outputs, long rows) {
  Team team(threads);
  for (long row = 0; row < rows; row++) {
    for (const Column* c = columns; c < columns + inputs; c++) take(*c, row);
    for (const Call* c = calls; c->kernel || c->parts; c += 1 + c->parts * c->length)
      c->parts ? team.share(make_part, c, c->parts) : c->kernel(c->arguments);
    for (const Column* c = columns + inputs; c < columns + inputs + outputs; c++)
      __builtin_memcpy(c->items + row * c->bytes, c->fixed, c->bytes);
  }
}

// For an actor's small network, where each of `run`'s arguments would cost Python too much.
extern "C" void run_once(const Call* calls) { run(calls, 1, nullptr, 0, 0, 1); }
