// Runs a function once per worker, on the OpenMP pool that torch also uses.
#pragma once

#include <exception>

namespace g2g {

// Calls work(0) ... work(workers - 1), each exactly once, however many threads OpenMP grants.
// The count comes from the caller because a new Python thread does not inherit torch's setting.
template <class Work>
void run_workers(int workers, const Work& work) {
  if (workers == 1) return work(0);
  std::exception_ptr failure;
#pragma omp parallel for num_threads(workers) schedule(static, 1)
  for (int worker = 0; worker < workers; ++worker) {
    try {
      work(worker);
    } catch (...) {  // An exception that left the parallel region would end the process.
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace g2g
