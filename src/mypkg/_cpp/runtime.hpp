#pragma once

namespace mypkg {

int runtime_version();

}  // namespace mypkg
