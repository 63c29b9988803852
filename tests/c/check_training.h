#pragma once

#include <stdbool.h>

bool training_agrees(void);
