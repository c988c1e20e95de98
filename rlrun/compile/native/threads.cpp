// Sharing the parts of a job with helper threads, on whichever cores happen to be free.
//
// The caller takes every part that no helper has begun, so it never waits for a thread that has no
// core. A helper yields its core between parts. On a busy machine it therefore seldom runs, and
// seldom loses its core in the middle of a part.

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <time.h>

constexpr long MOST_PARTS = 16;            // As in splitting.py.
constexpr long HELPER_PATIENCE = 150'000;  // Nanoseconds without a job, before it sleeps.
constexpr long CALLER_PATIENCE = 300'000;  // And of waiting for a part that a helper has begun.

// A number that threads share, in a cache line of its own.
class alignas(64) Shared {
  long value = 0;

 public:
  long get() const { return __atomic_load_n(&value, __ATOMIC_SEQ_CST); }
  void set(long wanted) { __atomic_store_n(&value, wanted, __ATOMIC_SEQ_CST); }
  long add(long more) { return __atomic_add_fetch(&value, more, __ATOMIC_SEQ_CST); }
  bool replace(long old, long wanted) {
    return __atomic_compare_exchange_n(&value, &old, wanted, false, __ATOMIC_SEQ_CST,
                                       __ATOMIC_SEQ_CST);
  }
};

static long nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// Where threads sleep until a condition holds.
class Bell {
  pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t rung = PTHREAD_COND_INITIALIZER;
  Shared has_sleepers;

 public:
  // Give up after about a second. Return whether the condition holds.
  template <class Condition>
  bool sleep_until(Condition holds) {
    timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 1;
    pthread_mutex_lock(&lock);
    do has_sleepers.set(true);
    while (!holds() && !pthread_cond_timedwait(&rung, &lock, &deadline));
    pthread_mutex_unlock(&lock);
    return holds();
  }

  void ring() {
    if (!has_sleepers.get() || !has_sleepers.replace(true, false)) return;
    pthread_mutex_lock(&lock);  // A sleeper holds it until it is asleep.
    pthread_mutex_unlock(&lock);
    pthread_cond_broadcast(&rung);
  }
};

class Team {
  // A ticket counts the jobs, and also holds the number of this one's parts and threads.
  static constexpr long BASE = MOST_PARTS + 1;
  static inline Shared is_taken, ticket, parts_helped, claims[MOST_PARTS], is_present[MOST_PARTS];
  static inline Bell new_job, part_done;
  static inline void (*work)(const void*, long);
  static inline const void* job;
  static inline fenv_t arithmetic[MOST_PARTS];  // How the caller rounds, and treats denormals.
  long threads;

  // Each thread begins at a part of its own, whose data is likely still in its cache.
  template <class Action>
  static void claim_parts(long own, long seat, Action act) {
    const long parts = own % BASE, first = seat * parts / (own / BASE % BASE);
    for (long i = 0; i < parts; i++) {
      const long part = (first + i) % parts, claim = claims[part].get();
      if (claim < own && claims[part].replace(claim, own)) act(part);
    }
  }

  // A helper ends when it has had nothing to do for a second, and is started again when needed.
  static void* help(void* argument) {
    const long seat = (long)argument;
    fesetenv(&arithmetic[seat]);  // Not every system passes that on to a new thread.
    long seen = 0;
    const auto has_news = [&] { return ticket.get() != seen; };
    do {
      for (long since = nanoseconds(); nanoseconds() - since < HELPER_PATIENCE; sched_yield()) {
        if (!has_news()) continue;
        if (seen = ticket.get(); seat >= seen / BASE % BASE) break;
        claim_parts(seen, seat, [](long part) {
          work(job, part);  // The job cannot change while one of its parts is unfinished.
          parts_helped.add(1);
          part_done.ring();
          sched_yield();
        });
        since = nanoseconds();
      }
    } while (new_job.sleep_until(has_news));
    is_present[seat].set(false);
    return nullptr;
  }

  static void start_helper(long seat) {
    pthread_t helper;
    fegetenv(&arithmetic[seat]);
    if (pthread_create(&helper, nullptr, help, (void*)seat)) return;
    pthread_detach(helper);
  }

 public:
  // If another thread of the program is using the helpers, this one works alone.
  explicit Team(long wanted)
      : threads(wanted > 1 && is_taken.replace(false, true) ? least(wanted, MOST_PARTS) : 1) {}

  ~Team() {
    if (threads > 1) is_taken.set(false);
  }

  void share(void (*action)(const void*, long), const void* argument, long parts) {
    if (threads == 1) {
      for (long part = 0; part < parts; part++) action(argument, part);
      return;
    }
    const long seats = least(threads, parts), number = ticket.get() / BASE / BASE + 1;
    long finished = parts_helped.get() + parts;
    work = action, job = argument;
    ticket.set((number * BASE + seats) * BASE + parts);
    for (long seat = 1; seat < seats; seat++)
      if (!is_present[seat].get() && is_present[seat].replace(false, true)) start_helper(seat);
    new_job.ring();
    claim_parts(ticket.get(), 0, [&](long part) { action(argument, part), finished--; });
    const auto is_done = [&] { return parts_helped.get() == finished; };
    for (const long since = nanoseconds(); !is_done();)
      if (nanoseconds() - since > CALLER_PATIENCE) part_done.sleep_until(is_done);
  }
};
