// What differs for a kernel that Python loads. These definitions replace those of the same name.

// The loader points `sparsec_team` at the pool in team.c.
static inline void sc_run_team(void (*task)(void *, int64_t), void *closure, int64_t team) {
  extern void (*sparsec_team)(void (*)(void *, int64_t), void *, int64_t);
  sparsec_team(task, closure, team);
}
