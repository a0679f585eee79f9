"""Any graph over tokens and extra nodes, with any other as input."""
