// The part of every library that no trace decides: the loop over calls, and the matrix product.

#ifdef _OPENMP
extern "C" int omp_get_num_threads(), omp_get_thread_num();
#endif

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

// A tile of sums fills the vector registers. Each sum adds its terms one by one in order, so the
// result does not depend on the tiles or the threads.
#if defined(__AVX512F__)
constexpr int LANES = 16, VECTORS = 4;
#elif defined(__AVX__)
constexpr int LANES = 8, VECTORS = 2;
#elif defined(__aarch64__)
constexpr int LANES = 4, VECTORS = 4;
#else
constexpr int LANES = 4, VECTORS = 2;
#endif
constexpr int ROWS = 6, WIDTH = LANES * VECTORS;
constexpr long DEPTH = 6144 / WIDTH > 256 ? 256 : 128;  // So that a panel stays in the first cache.
constexpr long WORK_WORTH_THREADS = 1 << 20;

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int Places __attribute__((vector_size(4 * LANES)));
#define UNROLLED _Pragma("GCC unroll 16")

struct Matrix {
  float* data;
  long down, across;  // Strides.
  float& at(long row, long column) const { return data[row * down + column * across]; }
  Matrix from(long row, long column) const { return {&at(row, column), down, across}; }
};

static long least(long a, long b) { return a < b ? a : b; }

// c (+)= a b, for `rows` ≤ R rows and V vectors. The rows of b and c are contiguous.
template <int R, int V>
static void tile(Matrix c, Matrix a, Matrix b, long rows, long depth, bool adds) {
  Vector sums[R][V];
  const float* lefts[R];
  UNROLLED for (int r = 0; r < R; r++) {
    const long row = least(r, rows - 1);
    lefts[r] = a.data + row * a.down;
    UNROLLED for (int v = 0; v < V; v++)
      sums[r][v] = adds ? ((Vector*)(c.data + row * c.down))[v] : Vector{};
  }
  const float* right = b.data;
  for (long k = 0, at = 0; k < depth; k++, at += a.across, right += b.down) {
    Vector terms[V];
    UNROLLED for (int v = 0; v < V; v++) terms[v] = ((const Vector*)right)[v];
    UNROLLED for (int r = 0; r < R; r++)
      UNROLLED for (int v = 0; v < V; v++) sums[r][v] += lefts[r][at] * terms[v];
  }
  UNROLLED for (int r = 0; r < R; r++)
    if (r < rows) UNROLLED for (int v = 0; v < V; v++) ((Vector*)(c.data + r * c.down))[v] = sums[r][v];
}

template <int V = VECTORS>
static auto tile_for(long rows, long vectors) {
  if constexpr (V > 1) if (vectors < V) return tile_for<V - 1>(rows, vectors);
  return rows > 4 ? tile<ROWS, V> : rows > 2 ? tile<4, V> : tile<2, V>;
}

// The first halves of two vectors, or their second halves, with their values taken in turn.
static inline Vector zip(Vector a, Vector b, int half) {
  Places places;
  UNROLLED for (int i = 0; i < LANES; i++) places[i] = (half * LANES + i) / 2 + i % 2 * LANES;
#ifdef __clang__
  Vector zipped;
  UNROLLED for (int i = 0; i < LANES; i++) zipped[i] = (i % 2 ? b : a)[places[i] % LANES];
  return zipped;
#else
  return __builtin_shuffle(a, b, places);
#endif
}

// A square whose columns are contiguous, into rows. Zipping log2(LANES) times does it.
static void transpose(Matrix to, Matrix from) {
  Vector lines[LANES], zipped[LANES];
  UNROLLED for (int i = 0; i < LANES; i++) lines[i] = *(Vector*)(from.data + i * from.across);
  UNROLLED for (int pass = 1; pass < LANES; pass *= 2) {
    UNROLLED for (int i = 0; i < LANES; i++)
      zipped[i] = zip(lines[i / 2], lines[i / 2 + LANES / 2], i % 2);
    UNROLLED for (int i = 0; i < LANES; i++) lines[i] = zipped[i];
  }
  UNROLLED for (int i = 0; i < LANES; i++) *(Vector*)(to.data + i * to.down) = lines[i];
}

static void copy(Matrix to, Matrix from, long rows, long columns) {
  long whole_rows = 0, whole = columns / LANES * LANES;
  if (to.across == 1 && from.across == 1) {
    for (; whole_rows < rows; whole_rows++)
      for (long j = 0; j < whole; j += LANES)
        *(Vector*)&to.at(whole_rows, j) = *(Vector*)&from.at(whole_rows, j);
  } else if (to.across == 1 && from.down == 1) {
    whole_rows = rows / LANES * LANES;
    for (long j = 0; j < whole; j += LANES)
      for (long i = 0; i < whole_rows; i += LANES) transpose(to.from(i, j), from.from(i, j));
  }
  for (long i = whole < columns ? 0 : whole_rows; i < rows; i++)
    for (long j = i < whole_rows ? whole : 0; j < columns; j++) to.at(i, j) = from.at(i, j);
}

static void multiply(Matrix c, Matrix a, Matrix b, long rows, long columns, long depth) {
  alignas(64) float packed[DEPTH * WIDTH], spare[ROWS * WIDTH] = {};
  for (long j = 0; j < columns; j += WIDTH) {
    const long width = least(WIDTH, columns - j), vectors = (width + LANES - 1) / LANES;
    const bool is_whole = width % LANES == 0;
    for (long k = 0; k < depth; k += DEPTH) {
      const long terms = least(DEPTH, depth - k);
      Matrix panel = b.from(k, j);
      if (!is_whole || b.across != 1 || (b.down > WIDTH && rows > 2 * ROWS)) {
        const Matrix dense = {packed, vectors * LANES, 1};
        if (!is_whole)
          for (long i = 0; i < terms; i++) ((Vector*)packed)[(i + 1) * vectors - 1] = Vector{};
        copy(dense, panel, terms, width);
        panel = dense;
      }
      for (long i = 0; i < rows; i += ROWS) {
        const long height = least(ROWS, rows - i);
        const bool is_direct = is_whole && c.across == 1;
        const Matrix sums = is_direct ? c.from(i, j) : Matrix{spare, WIDTH, 1};
        if (!is_direct && k) copy(sums, c.from(i, j), height, width);
        tile_for(height, vectors)(sums, a.from(i, k), panel, height, terms, k);
        if (!is_direct) copy(c.from(i, j), sums, height, width);
      }
    }
  }
}

// The arguments are c, a, b and then: rows, columns, depth, and the two strides of each.
extern "C" void product(char* const* p) {
  const long* n = (const long*)(p + 3);
  const Matrix c = {(float*)p[0], n[3], n[4]}, a = {(float*)p[1], n[5], n[6]};
  const Matrix b = {(float*)p[2], n[7], n[8]};
  const long rows = n[0], columns = n[1], depth = n[2];
#ifdef _OPENMP
  if (rows * columns * depth >= WORK_WORTH_THREADS) {
#pragma omp parallel
    {
      const long threads = omp_get_num_threads(), own = omp_get_thread_num();
      if (2 * rows >= columns) {
        const long first = rows * own / threads, end = rows * (own + 1) / threads;
        multiply(c.from(first, 0), a.from(first, 0), b, end - first, columns, depth);
      } else {
        const long share = ((columns + threads - 1) / threads + LANES - 1) / LANES * LANES;
        const long first = share * own, width = least(share, columns - first);
        multiply(c.from(0, first), a, b.from(0, first), rows, width, depth);
      }
    }
    return;
  }
#endif
  multiply(c, a, b, rows, columns, depth);
}
