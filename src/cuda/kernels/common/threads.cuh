#pragma once

DEVICE Index global_thread() { return Index(block_index()) * Layer::kThreads + thread_index(); }
