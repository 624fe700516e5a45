//! Policy folders, their validation, and the grants and decisions that follow from them.
