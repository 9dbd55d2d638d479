//! The agent's work on configs, and its life as an operator, on a real API server.

#![cfg(test)]

mod alerts;
mod leadership;
mod objects;
mod operator;
mod rendering;
mod resolver;
mod secrets;
mod server;
mod skew;
mod sources;
