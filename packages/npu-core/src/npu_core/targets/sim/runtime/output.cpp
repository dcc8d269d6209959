#include "output.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <map>

namespace npu {
namespace {

std::mutex output_mutex;
std::map<const Launch*, std::map<int, std::string>> open_lines;  // By launch and core.
std::atomic<bool> any_open_lines{false};

[[maybe_unused]] const int output_fork_handlers =
    pthread_atfork([] { output_mutex.lock(); }, [] { output_mutex.unlock(); }, [] { output_mutex.unlock(); });

// Past the C library's buffer, so that nothing is lost if the process then dies. A closed output stops no kernel.
void write_all(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(STDOUT_FILENO, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd output{STDOUT_FILENO, POLLOUT, 0};
      ::poll(&output, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

}  // namespace

void write_output(const Core& core, std::string_view text) {
  const std::lock_guard lock(output_mutex);
  std::string& line = open_lines[static_cast<const Fiber&>(core).launch][core.index];
  any_open_lines = true;
  if (const size_t last = text.rfind('\n'); last != text.npos) {
    write_all(line.append(text.substr(0, last + 1)));
    line = std::string();
    text.remove_prefix(last + 1);
  }
  line.append(text);
}

void finish_output(const Launch& launch) {
  if (!any_open_lines) return;
  const std::lock_guard lock(output_mutex);
  for (auto& [core, line] : open_lines[&launch]) {
    if (!line.empty()) write_all(line.append("\n"));
  }
  open_lines.erase(&launch);
  any_open_lines = !open_lines.empty();
}

}  // namespace npu
