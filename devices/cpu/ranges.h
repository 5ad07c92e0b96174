// A set of addresses, kept as its longest runs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <utility>

namespace pyboost {

class Ranges {
 public:
  size_t bytes() const { return bytes_; }

  // The start of the shortest run that holds `size` bytes, or null. Of equal ones it is the lowest.
  char* best_fit(size_t size) const {
    const auto found = by_size_.lower_bound({size, nullptr});
    return found == by_size_.end() ? nullptr : found->second;
  }

  // The start and the size of the highest run. There must be one.
  std::pair<char*, size_t> last() const { return *by_start_.rbegin(); }

  // None of these addresses may be in the set.
  void add(char* start, size_t size) {
    if (const auto after = by_start_.find(start + size); after != by_start_.end()) size += erase(after).second;
    if (auto before = by_start_.lower_bound(start); before != by_start_.begin() && end_of(*--before) == start) {
      start = before->first;
      size += erase(before).second;
    }
    insert(start, size);
  }

  // Any of these addresses may be in the set.
  void remove(char* start, size_t size) {
    char* const end = start + size;
    for (auto next = by_start_.lower_bound(end); next != by_start_.begin() && end_of(*--next) > start;) {
      const Run run = erase(next);
      if (run.first < start) insert(run.first, start - run.first);
      if (end_of(run) > end) insert(end, end_of(run) - end);
      next = by_start_.lower_bound(end);
    }
  }

 private:
  using Run = std::pair<char*, size_t>;

  static char* end_of(const Run& run) { return run.first + run.second; }

  void insert(char* start, size_t size) {
    by_start_.emplace(start, size);
    by_size_.emplace(size, start);
    bytes_ += size;
  }

  Run erase(std::map<char*, size_t>::iterator place) {
    const Run run = *place;
    by_start_.erase(place);
    by_size_.erase({run.second, run.first});
    bytes_ -= run.second;
    return run;
  }

  std::map<char*, size_t> by_start_;
  std::set<std::pair<size_t, char*>> by_size_;
  size_t bytes_ = 0;
};

}  // namespace pyboost
